//! What the fuzz tests of stored and sent bytes share.

use std::time::{Duration, Instant};

use fastrand::Rng;

/// Runs a few thousand seeded cases, or with `PLIMSOLL_FUZZ_SECONDS` new ones for that long.
pub fn run(mut case: impl FnMut(&mut Rng)) {
    let number = |name| std::env::var(name).ok().and_then(|it| it.parse().ok());
    let (start, seconds) = (Instant::now(), number("PLIMSOLL_FUZZ_SECONDS"));
    let seed = number("PLIMSOLL_FUZZ_SEED").unwrap_or(seconds.map_or(1, |_| fastrand::u64(..)));
    println!("seed {seed}");
    let goes_on =
        |count: &u64| seconds.map_or(*count < 3000, |it| start.elapsed() < Duration::from_secs(it));
    let mut random = Rng::with_seed(seed);
    (0..).take_while(goes_on).for_each(|_| case(&mut random));
}

/// Changes, removes or repeats a few bytes.
pub fn damage(mut bytes: Vec<u8>, random: &mut Rng) -> Vec<u8> {
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=bytes.len());
        let range = at..bytes.len().min(at + random.usize(..9));
        match (random.u8(..5), bytes.get_mut(at)) {
            (0, Some(byte)) => *byte ^= 1 << random.u8(..8),
            (1, Some(byte)) => *byte = random.u8(..12),
            (2, _) => bytes[range].fill(0xFF),
            (3, _) => drop(bytes.drain(range)),
            _ => drop(bytes.splice(at..at, bytes[range].to_vec())),
        }
    }
    bytes
}
