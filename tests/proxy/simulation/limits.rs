//! A random configuration: two databases and two users, with a pool for each pair.

use rig::Dice;

pub const POOLS: usize = 4;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub pool_size: [usize; POOLS],
    pub reserve: usize,
    /// Zero is no limit.
    pub per_database: [usize; 2],
    pub per_user: [usize; 2],
    pub pinned: [Option<usize>; 2],
}

pub fn database(pool: usize) -> usize {
    pool / 2
}

pub fn user(pool: usize) -> usize {
    pool % 2
}

impl Limits {
    /// Each leaves room for one pin and one transaction at the least.
    pub fn roll(dice: &mut Dice) -> Limits {
        let pinned = [(); 2].map(|()| dice.pick(&[None, None, Some(0), Some(1), Some(2), Some(4)]));
        let smallest = |pool| if pinned[database(pool)].is_some_and(|budget| budget < 2) { 2 } else { 1 };
        Limits {
            pool_size: std::array::from_fn(|pool| dice.pick(&[1, 2, 4, 8]).max(smallest(pool))),
            reserve: dice.pick(&[0, 0, 1]),
            per_database: [(); 2].map(|()| dice.pick(&[0, 0, 2, 3, 6])),
            per_user: [(); 2].map(|()| dice.pick(&[0, 0, 0, 2, 5])),
            pinned,
        }
    }

    /// What was opened or pinned under a larger limit is not taken away.
    pub fn widen(&mut self, other: &Limits) {
        self.pool_size = std::array::from_fn(|pool| self.pool_size[pool].max(other.pool_size[pool]));
        self.reserve = self.reserve.max(other.reserve);
        self.pinned = std::array::from_fn(|index| self.pinned[index].zip(other.pinned[index]).map(|(a, b)| a.max(b)));
    }
}
