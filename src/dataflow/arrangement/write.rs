//! Writes the runs of an arrangement to disk, as one segment.

use super::{CountedRuns, Position};
use crate::dataflow::state::ColdRows;
use crate::error::Result;

/// It takes about a chunk of each run at a time, since memory may be short.
pub(super) fn write_runs(runs: &CountedRuns, disk: &mut ColdRows) -> Result<()> {
    let Some(first) = runs.chunks().next() else { return Ok(()) };
    let width = first.updates().rows.columns.len();
    let hashes =
        runs.chunks().map(|chunk| chunk.updates().key_hashes.chunk_by(u64::eq).count()).sum();
    let mut writer = disk.table.writer(hashes)?;
    let mut cursors: Vec<_> =
        (0..runs.0.len() as u32).map(|run| Position { run, chunk: 0, row: 0 }).collect();
    let chunk_at = |at: &Position| runs.0[at.run as usize].chunks.get(at.chunk as usize);
    while let Some(last_hash) =
        cursors.iter().filter_map(chunk_at).map(|chunk| chunk.last_hash()).min()
    {
        let mut rows = Vec::new();
        for cursor in &mut cursors {
            while let Some(chunk) = chunk_at(cursor) {
                let hashes = &chunk.updates().key_hashes;
                while let Some(&hash) =
                    hashes.get(cursor.row as usize).filter(|&&it| it <= last_hash)
                {
                    rows.push((hash, *cursor));
                    cursor.row += 1;
                }
                if (cursor.row as usize) < hashes.len() {
                    break;
                }
                *cursor = Position { chunk: cursor.chunk + 1, row: 0, ..*cursor };
            }
        }
        // The sort is stable, so the rows of a key stay in the order of their arrival.
        rows.sort_by_key(|(hash, _)| *hash);
        let (hashes, positions): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let weights = positions.iter().map(|&position| *runs.weight(position)).collect();
        disk.write(&mut writer, &runs.gather(&positions, 0..width).weighted(weights), &hashes)?;
    }
    disk.table.append(writer)
}
