//! What a backend may be used for, given the server that it is on.

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
    pub struct Placement: u8 {
        /// Its server has the database's advisory locks.
        const HOME = 1;
        /// It is given to clients that need that server.
        const TAKES_LOCKS = 1 << 1;
        /// It is given to all others.
        const SERVES = 1 << 2;
        /// Another server has taken its place, and nothing waits for it any more.
        const ABANDONED = 1 << 3;
    }
}

impl Placement {
    #[inline]
    pub fn suits(self, needs_home: bool) -> bool {
        self.contains(if needs_home { Placement::TAKES_LOCKS } else { Placement::SERVES })
    }
}
