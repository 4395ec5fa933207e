//! Arguments that are compiled before use: patterns, paths and the names of zones.

use std::cell::RefCell;

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use thread_local::ThreadLocal;

use crate::error::Result;
use crate::expr::Site;

/// How many patterns a thread keeps for one call, when they come from the data.
const CACHED: usize = 256;

type Compile<T> = dyn Fn(&str) -> Result<T> + Send + Sync;

/// A value for each thread. They lie side by side and are written for every row, so each has cache lines of its own.
pub(super) type PerThread<T> = ThreadLocal<CachePadded<RefCell<T>>>;

/// Each thread works on copies of its own, so that matching takes no lock and can keep scratch space.
pub(super) struct Prepared<T: Send> {
    compile: Box<Compile<T>>,
    constant: Option<T>,
    copies: PerThread<T>,
    varying: PerThread<HashMap<Box<str>, T>>,
}

impl<T: Clone + Send> Prepared<T> {
    /// For the text argument at `index`. A constant is compiled now, so a bad one fails before
    /// any input is read.
    pub fn new(
        site: &Site,
        index: usize,
        compile: impl Fn(&str) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let constant = site.constant(index).map(|text| compile(text.str())).transpose()?;
        let (copies, varying) = Default::default();
        Ok(Prepared { compile: Box::new(compile), constant, copies, varying })
    }

    /// Runs `work` on what `text`, this row's argument, compiles to.
    #[inline]
    pub fn with<R>(&self, text: &str, work: impl FnOnce(&mut T) -> R) -> Result<R> {
        if let Some(constant) = &self.constant {
            let copy = self.copies.get_or(|| CachePadded::new(RefCell::new(constant.clone())));
            return Ok(work(&mut copy.borrow_mut()));
        }
        let mut cache = self.varying.get_or_default().borrow_mut();
        if let Some(compiled) = cache.get_mut(text) {
            return Ok(work(compiled));
        }
        if cache.len() == CACHED {
            cache.clear();
        }
        Ok(work(cache.entry(text.into()).or_insert((self.compile)(text)?)))
    }
}
