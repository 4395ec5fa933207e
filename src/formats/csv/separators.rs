//! Finds the delimiters and line feeds of a text, 64 bytes at a time.

use wide::u8x16;

pub(super) struct Separators {
    /// Zero, and the place after each.
    pub starts: Vec<u32>,
    pub line_feeds: usize,
    /// Whether any of the special bytes was seen.
    pub has_special: bool,
}

/// So few blocks that a byte can count the line feeds of its lane.
const GROUP: usize = 32;

/// What is found in up to [`GROUP`] blocks.
struct Scanned {
    /// A bit for each delimiter and line feed.
    masks: [u64; GROUP],
    line_feeds: usize,
    has_special: bool,
}

/// None of the bytes looked for may be 0xFF.
pub(super) fn find(bytes: &[u8], delimiter: u8, special: [u8; 3]) -> Separators {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("popcnt")
    {
        // SAFETY: the function is safe code that needs just the three features that were found.
        // Without it, a filter on Nexmark's bids takes half as much user time again.
        return unsafe { find_with_avx2(bytes, delimiter, special) };
    }
    find_portably(bytes, delimiter, special)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,bmi1,popcnt")]
fn find_with_avx2(bytes: &[u8], delimiter: u8, [a, b, c]: [u8; 3]) -> Separators {
    use std::arch::x86_64::*;
    let is = |lanes, byte: u8| _mm256_cmpeq_epi8(lanes, _mm256_set1_epi8(byte as i8));
    let (or, bits) = (|x, y| _mm256_or_si256(x, y), |hits| _mm256_movemask_epi8(hits) as u32);
    collect(bytes, |group| {
        let (mut masks, [mut counts, mut special]) = ([0; GROUP], [_mm256_setzero_si256(); 2]);
        for (mask, block) in masks.iter_mut().zip(group) {
            for (half, lanes) in bytemuck::cast::<_, [__m256i; 2]>(*block).into_iter().enumerate() {
                // A match is all ones, which is -1.
                counts = _mm256_sub_epi8(counts, is(lanes, b'\n'));
                special = or(or(special, is(lanes, a)), or(is(lanes, b), is(lanes, c)));
                *mask |= u64::from(bits(or(is(lanes, delimiter), is(lanes, b'\n')))) << (32 * half);
            }
        }
        let sums: [u64; 4] = bytemuck::cast(_mm256_sad_epu8(counts, _mm256_setzero_si256()));
        Scanned {
            masks,
            line_feeds: sums.iter().sum::<u64>() as usize,
            has_special: bits(special) != 0,
        }
    })
}

fn find_portably(bytes: &[u8], delimiter: u8, [a, b, c]: [u8; 3]) -> Separators {
    collect(bytes, |group| {
        let (mut masks, [mut counts, mut special]) = ([0; GROUP], [u8x16::splat(0); 2]);
        for (mask, block) in masks.iter_mut().zip(group) {
            for (quarter, lanes) in block.as_chunks().0.iter().enumerate() {
                let is = |byte| u8x16::new(*lanes).cmp_eq(u8x16::splat(byte));
                counts -= is(b'\n');
                special |= is(a) | is(b) | is(c);
                *mask |=
                    u64::from((is(delimiter) | is(b'\n')).move_mask() as u16) << (16 * quarter);
            }
        }
        let line_feeds = counts.to_array().into_iter().map(usize::from).sum();
        Scanned { masks, line_feeds, has_special: special.any() }
    })
}

#[inline(always)]
fn collect(bytes: &[u8], scan: impl Fn(&[[u8; 64]]) -> Scanned) -> Separators {
    /// So many places are written whether or not a block has them: a branch on their number would
    /// be mispredicted in most blocks.
    const AT_ONCE: usize = 6;
    let (blocks, rest) = bytes.as_chunks::<64>();
    let mut last = [0xFF; 64];
    last[..rest.len()].copy_from_slice(rest);
    let mut all = Separators { starts: vec![0], line_feeds: 0, has_special: false };
    all.starts.reserve(bytes.len() / 16 + 8);
    let (mut found, mut base) = ([0; 64 * GROUP + 72], 1);
    for group in blocks.chunks(GROUP).chain([&[last][..]]) {
        let (scanned, mut count) = (scan(group), 0);
        all.line_feeds += scanned.line_feeds;
        all.has_special |= scanned.has_special;
        for mut mask in scanned.masks[..group.len()].iter().copied() {
            // The remainder changes nothing, and spares a bounds check.
            let places = &mut found[count % (64 * GROUP)..][..72];
            count += mask.count_ones() as usize;
            let mut write = |places: &mut [u32]| {
                for place in places {
                    *place = base + mask.trailing_zeros();
                    mask &= mask.wrapping_sub(1);
                }
                mask == 0
            };
            if !write(&mut places[..AT_ONCE]) {
                places[AT_ONCE..].chunks_exact_mut(AT_ONCE).any(write);
            }
            base += 64;
        }
        all.starts.extend_from_slice(&found[..count]);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_agree_with_a_plain_loop() {
        let mut random = fastrand::Rng::with_seed(1);
        for alphabet in [&b","[..], b",\n", b"abcdefghijklmnop\xFF,\n", b"abcdefg,\n\""] {
            for length in (0..200).chain([2047, 2048, 2049, 10_000]) {
                let text: Vec<_> = (0..length).map(|_| *random.choice(alphabet).unwrap()).collect();
                let ends = text.iter().zip(1..).filter(|(byte, _)| b",\n".contains(byte));
                let starts: Vec<u32> = [0].into_iter().chain(ends.map(|(_, at)| at)).collect();
                for way in [find, find_portably] {
                    let found = way(&text, b',', *b"\\\"\r");
                    assert_eq!(found.starts, starts);
                    assert_eq!(found.line_feeds, text.iter().filter(|&&it| it == b'\n').count());
                    assert_eq!(found.has_special, text.contains(&b'"'));
                }
            }
        }
    }
}
