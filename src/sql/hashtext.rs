//! PostgreSQL's `hashtext` and `hashtextextended`, so that a lock's name gives its key with no
//! round trip. The algorithm is Bob Jenkins's lookup3, as a little-endian server computes it.

pub fn hashtext(text: &[u8]) -> i32 {
    hashtextextended(text, 0) as i32
}

pub fn hashtextextended(text: &[u8], seed: i64) -> i64 {
    let mut state = [0x9e37_79b9_u32.wrapping_add(text.len() as u32).wrapping_add(3_923_095); 3];
    if seed != 0 {
        add(&mut state, [(seed >> 32) as u32, seed as u32, 0]);
        mix(&mut state);
    }
    let (blocks, tail) = text.as_chunks::<12>();
    for block in blocks {
        add(&mut state, words(block));
        mix(&mut state);
    }
    let mut padded = [0; 12];
    padded[..tail.len()].copy_from_slice(tail);
    let [a, b, c] = words(&padded);
    // The last word's low byte is left out.
    add(&mut state, [a, b, c << 8]);
    for (step, rotation) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (target, source) = ((step + 2) % 3, state[(step + 1) % 3]);
        state[target] = (state[target] ^ source).wrapping_sub(source.rotate_left(rotation));
    }
    (u64::from(state[1]) << 32 | u64::from(state[2])) as i64
}

fn words(block: &[u8; 12]) -> [u32; 3] {
    std::array::from_fn(|index| u32::from_le_bytes(block.as_chunks().0[index]))
}

fn add(state: &mut [u32; 3], words: [u32; 3]) {
    *state = std::array::from_fn(|index| state[index].wrapping_add(words[index]));
}

fn mix(state: &mut [u32; 3]) {
    for (step, rotation) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
        let (x, y, z) = (step % 3, (step + 1) % 3, (step + 2) % 3);
        state[x] = state[x].wrapping_sub(state[z]) ^ state[z].rotate_left(rotation);
        state[z] = state[z].wrapping_add(state[y]);
    }
}
