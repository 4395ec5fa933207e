//! At most one timer for each key.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Putting a timer off costs only a store: its place in the heap is corrected when it comes up.
#[derive(Default)]
pub(in crate::dataflow) struct Timers {
    heap: BinaryHeap<Reverse<(i64, u32)>>,
    slots: Vec<Slot>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    due: Option<i64>,
    /// The time of the heap's entry that stands for it. Any other is left over, and ignored.
    queued: Option<i64>,
}

impl Timers {
    #[inline]
    pub fn set(&mut self, id: u32, time: i64) {
        if id as usize >= self.slots.len() {
            self.slots.resize(id as usize + 1, Slot::default());
        }
        let slot = &mut self.slots[id as usize];
        slot.due = Some(time);
        if slot.queued.is_none_or(|queued| time < queued) {
            slot.queued = Some(time);
            self.heap.push(Reverse((time, id)));
        }
    }

    pub fn due(&self, id: u32) -> Option<i64> {
        self.slots.get(id as usize)?.due
    }

    /// Takes what [`due`](Self::due) gives.
    pub fn set_or_cancel(&mut self, id: u32, time: Option<i64>) {
        match time {
            Some(time) => self.set(id, time),
            None => self.cancel(id),
        }
    }

    pub fn cancel(&mut self, id: u32) {
        if let Some(slot) = self.slots.get_mut(id as usize) {
            slot.due = None;
        }
    }

    /// No timer is earlier than this.
    pub fn next(&self) -> Option<i64> {
        self.heap.peek().map(|Reverse((time, _))| *time)
    }

    /// The keys whose timers are not after `limit`, in no order, and some perhaps twice.
    pub fn until(&self, limit: i64) -> impl Iterator<Item = u32> {
        let has_any = self.next().is_some_and(|next| next <= limit);
        let queued =
            self.heap.iter().take(if has_any { usize::MAX } else { 0 }).map(|Reverse((_, id))| *id);
        queued.filter(move |&id| self.due(id).is_some_and(|due| due <= limit))
    }

    /// The earliest timer and its key, if it is not after `limit`.
    pub fn first(&mut self, limit: i64) -> Option<(i64, u32)> {
        loop {
            let Reverse((time, id)) =
                *self.heap.peek().filter(|Reverse((time, _))| *time <= limit)?;
            let slot = &mut self.slots[id as usize];
            if slot.queued == Some(time) && slot.due == Some(time) {
                return Some((time, id));
            }
            self.heap.pop();
            if slot.queued == Some(time) {
                slot.queued = slot.due;
                self.heap.extend(slot.due.map(|due| Reverse((due, id))));
            }
        }
    }

    /// Takes the earliest timer that `time` has reached.
    pub fn pop(&mut self, time: i64) -> Option<u32> {
        let (_, id) = self.first(time)?;
        self.heap.pop();
        self.slots[id as usize] = Slot::default();
        Some(id)
    }
}
