//! Rows as bytes that sort in the order of a ranking. Rows that tie are in the order of their bytes.

use crate::plan::Ranking;

/// A value that sorts by `key`, from which `payload` can be had again.
pub fn entry(key: &[u8], payload: &[u8], out: &mut Vec<u8>) {
    out.clear();
    [key, payload, &(key.len() as u32).to_le_bytes()]
        .iter()
        .for_each(|part| out.extend_from_slice(part));
}

pub fn is_entry(bytes: &[u8]) -> bool {
    bytes
        .split_last_chunk()
        .is_some_and(|(both, length)| u32::from_le_bytes(*length) as usize <= both.len())
}

/// The sort key and the payload of an [`entry`].
pub fn parts(entry: &[u8]) -> (&[u8], &[u8]) {
    let (both, length) =
        entry.split_last_chunk().expect("an entry ends with the length of its key");
    both.split_at(u32::from_le_bytes(*length) as usize)
}

/// Calls `visit` with each entry whose rank is within `limit`, that rank, and how many copies have it.
pub fn leaders<'a, E: AsRef<[u8]> + ?Sized + 'a>(
    entries: impl Iterator<Item = (&'a E, i64)>,
    ranking: Ranking,
    limit: u64,
    mut visit: impl FnMut(&'a E, u64, i64),
) {
    let (mut rank, mut position, mut previous) = (0, 0, None);
    for (entry, count) in entries.filter(|(_, count)| *count > 0) {
        let key = || parts(entry.as_ref()).0;
        let ties = ranking != Ranking::RowNumber && previous.replace(key()) == Some(key());
        rank = ranking.next(rank, position + 1, ties);
        if rank > limit {
            return;
        }
        position += count as u64;
        let fitting = if ranking == Ranking::RowNumber {
            (limit - rank).saturating_add(1).min(count as u64) as i64
        } else {
            count
        };
        visit(entry, rank, fitting);
    }
}
