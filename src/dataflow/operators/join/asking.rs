//! The lookup join whose table is asked for the rows of each key.
//!
//! It cuts a turn's rows into pieces, and has the questions of several pieces under way at once. The pieces are joined in
//! their order, each by a [`LookupJoin`] whose table is the answer.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::mpsc::{Receiver, TryRecvError};

use hashlink::LruCache;

use super::Joiner;
use super::lookup::{LookupJoin, Partners};
use crate::connectors::{CachePolicy, Fetcher};
use crate::dataflow::operator::{Operator, Tick};
use crate::dataflow::relation::Step;
use crate::dataflow::saved::{Durable, Restoring, Saving};
use crate::dataflow::state::Containers;
use crate::dataflow::watermark::Watermark;
use crate::error::{Error, Result};
use crate::plan::Side;
use crate::types::Batch;

/// How many keys one question may have, and how many rows its piece.
const MOST_KEYS: usize = 512;
const MOST_ROWS: usize = 8192;

/// How many pieces may wait for their answers.
const MOST_UNDER_WAY: usize = 8;

type PackedKey = Box<[u8]>;

pub(in crate::dataflow) struct AskingJoin {
    join: LookupJoin,
    joiner: Joiner,
    fetcher: Box<dyn Fetcher>,
    /// The left columns that a question has.
    asked_columns: Vec<usize>,
    /// They make rows of the right input from an answer.
    steps: Vec<Step>,
    cache: Option<Cache>,
    /// The rows of the turn in hand, while it has not ended.
    arrived: Vec<Batch>,
    unasked: VecDeque<Batch>,
    under_way: VecDeque<Piece>,
}

struct Piece {
    rows: Batch,
    /// For each of their keys. It is None until the answer is in.
    partners: HashMap<PackedKey, Option<Partners>>,
    answer: Option<Receiver<Result<Batch>>>,
}

impl AskingJoin {
    pub fn new(
        join: LookupJoin,
        fetcher: Box<dyn Fetcher>,
        asked_columns: Vec<usize>,
        steps: Vec<Step>,
        policy: Option<CachePolicy>,
    ) -> Self {
        AskingJoin {
            joiner: join.joiner().clone(),
            join,
            fetcher,
            asked_columns,
            steps,
            cache: policy.map(|policy| Cache {
                entries: LruCache::new(policy.most_rows.unwrap_or(usize::MAX)),
                policy,
            }),
            arrived: Vec::new(),
            unasked: VecDeque::new(),
            under_way: VecDeque::new(),
        }
    }

    /// Makes a piece of the first rows of `batch`, and leaves the others for later.
    fn ask(&mut self, batch: Batch, now: i64) -> Result<()> {
        let keys = self.joiner.keys_of(Side::Left, &batch.slice(0, batch.len.min(MOST_ROWS)));
        let (mut partners, mut asked_rows, mut len) = (HashMap::new(), Vec::new(), 0);
        while len < batch.len.min(MOST_ROWS) && asked_rows.len() < MOST_KEYS {
            if let Some(key) = keys.get(len)
                && !partners.contains_key(key)
            {
                let cached = self.cache.as_mut().and_then(|cache| cache.get(key, now));
                if cached.is_none() {
                    asked_rows.push(len as u32);
                }
                partners.insert(PackedKey::from(key), cached);
            }
            len += 1;
        }
        let mut answer = None;
        if !asked_rows.is_empty() {
            answer = Some(self.fetcher.ask(batch.select(&self.asked_columns).take(&asked_rows))?);
        }
        self.under_way.push_back(Piece { rows: batch.slice(0, len), partners, answer });
        if len < batch.len {
            self.unasked.push_front(batch.slice(len, batch.len - len));
        }
        Ok(())
    }

    /// Gives the first piece the partners that its answer has.
    fn take_answer(&mut self, fetched: Batch, now: i64) -> Result<()> {
        let mut batches = vec![fetched];
        for step in &mut self.steps {
            for batch in std::mem::take(&mut batches) {
                step(batch, now, &mut batches)?;
            }
        }
        let mut found: HashMap<PackedKey, Vec<Box<[u8]>>> = HashMap::new();
        for batch in &batches {
            let keys = self.joiner.keys_of(Side::Right, batch);
            for (row, packed) in batch.pack().iter().enumerate() {
                if let Some(key) = keys.get(row) {
                    found.entry(key.into()).or_default().push(packed.into());
                }
            }
        }
        let piece = self.under_way.front_mut().expect("an answer has its piece");
        piece.answer = None;
        for (key, partners) in piece.partners.iter_mut().filter(|(_, partners)| partners.is_none())
        {
            let rows = partners.insert(Rc::new(found.remove(key).unwrap_or_default()));
            if let Some(cache) = &mut self.cache {
                cache.put(key, rows, now);
            }
        }
        Ok(())
    }
}

impl Operator for AskingJoin {
    fn held(&self) -> usize {
        self.join.held() + self.cache.as_ref().map_or(0, |cache| cache.entries.len())
    }

    fn open(&mut self, tick: &Tick) -> Result<()> {
        self.fetcher.advance_to(tick.now);
        self.join.open(tick)
    }

    fn push(&mut self, side: Side, batch: Batch, _: &Tick, _: &mut Vec<Batch>) -> Result<()> {
        if side == Side::Left {
            self.arrived.push(batch);
        }
        Ok(())
    }

    fn end_turn(&mut self, _: &Tick) -> Result<()> {
        self.unasked.extend(self.arrived.drain(..));
        Ok(())
    }

    fn is_waiting(&mut self, tick: &Tick) -> Result<bool> {
        while self.under_way.len() < MOST_UNDER_WAY
            && let Some(batch) = self.unasked.pop_front()
        {
            self.ask(batch, tick.now)?;
        }
        let Some(Piece { answer: Some(answer), .. }) = self.under_way.front() else {
            return Ok(false);
        };
        match answer.try_recv() {
            Ok(fetched) => self.take_answer(fetched?, tick.now).map(|()| false),
            Err(TryRecvError::Empty) => Ok(true),
            Err(TryRecvError::Disconnected) => {
                Err(Error::internal("a lookup has ended without an answer"))
            }
        }
    }

    fn resume(&mut self, tick: &Tick, out: &mut Vec<Batch>) -> Result<bool> {
        if self.join.resume(tick, out)? {
            return Ok(true);
        }
        let Some(Piece { rows, partners, .. }) = self.under_way.pop_front() else {
            return Ok(false);
        };
        let partners = partners.into_iter().filter_map(|(key, partners)| Some((key, partners?)));
        self.join.join_with(rows, partners.collect());
        Ok(true)
    }

    fn close(&mut self, tick: &Tick, _: &mut Vec<Batch>) -> Result<Watermark> {
        Ok(tick.watermarks[Side::Left])
    }

    fn timer(&self) -> Option<i64> {
        self.join.timer()
    }
}

impl Durable for AskingJoin {
    fn containers(&mut self) -> Containers<'_> {
        self.join.containers()
    }

    fn save(&self, out: &mut Saving) {
        self.join.save(out);
    }

    fn restore(&mut self, from: &Restoring) -> Result<()> {
        self.join.restore(from)
    }
}

struct Cache {
    policy: CachePolicy,
    entries: LruCache<PackedKey, Cached>,
}

struct Cached {
    partners: Partners,
    written_at: i64,
    used_at: i64,
}

impl Cached {
    fn has_expired(&self, policy: &CachePolicy, now: i64) -> bool {
        policy.after_write.is_some_and(|span| now - self.written_at >= span)
            || policy.after_access.is_some_and(|span| now - self.used_at >= span)
    }
}

impl Cache {
    fn get(&mut self, key: &[u8], now: i64) -> Option<Partners> {
        let entry = self.entries.get_mut(key)?;
        if entry.has_expired(&self.policy, now) {
            self.entries.remove(key);
            return None;
        }
        entry.used_at = now;
        Some(Rc::clone(&entry.partners))
    }

    fn put(&mut self, key: &[u8], partners: &Partners, now: i64) {
        // A cache without a limit on its rows must not keep the keys that never come again.
        while self
            .entries
            .iter()
            .next()
            .is_some_and(|(_, oldest)| oldest.has_expired(&self.policy, now))
        {
            self.entries.remove_lru();
        }
        if self.policy.keeps_misses || !partners.is_empty() {
            self.entries.insert(
                key.into(),
                Cached { partners: Rc::clone(partners), written_at: now, used_at: now },
            );
        }
    }
}
