//! Tables and views by their full names, in a map that is cheap to copy.
//!
//! Each statement works on a copy of the catalog, so that one that fails changes nothing. Copies of
//! a shelf share their bins, and a change copies only the bin that it touches.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::{Object, Path};

const BINS: usize = 256;

type Bin = BTreeMap<Path, Object>;

#[derive(Clone)]
pub(super) struct Shelf {
    /// The last part of its name decides where an object lies.
    bins: Arc<[Arc<Bin>; BINS]>,
}

fn bin_of(name: &str) -> usize {
    FixedState::default().hash_one(name) as usize % BINS
}

impl Default for Shelf {
    fn default() -> Self {
        let empty = Arc::default();
        Shelf { bins: Arc::new(std::array::from_fn(|_| Arc::clone(&empty))) }
    }
}

impl Shelf {
    pub fn get(&self, path: &Path) -> Option<&Object> {
        self.bins[bin_of(&path.name)].get(path)
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.get(path).is_some()
    }

    /// The objects of this name in any database.
    pub fn named(&self, name: &str) -> impl Iterator<Item = (&Path, &Object)> {
        self.bins[bin_of(name)].iter().filter(move |(path, _)| path.name == name)
    }

    /// In the order of their full names.
    pub fn sorted(&self) -> impl Iterator<Item = (&Path, &Object)> {
        self.bins.iter().flat_map(|bin| bin.iter()).collect::<BTreeMap<_, _>>().into_iter()
    }

    fn bin_mut(&mut self, path: &Path) -> &mut Bin {
        Arc::make_mut(&mut Arc::make_mut(&mut self.bins)[bin_of(&path.name)])
    }

    pub fn get_mut(&mut self, path: &Path) -> Option<&mut Object> {
        self.bin_mut(path).get_mut(path)
    }

    pub fn insert(&mut self, path: Path, object: Object) {
        self.bin_mut(&path).insert(path, object);
    }

    pub fn remove(&mut self, path: &Path) {
        self.bin_mut(path).remove(path);
    }

    pub fn retain(&mut self, keeps: impl Fn(&Path) -> bool) {
        for bin in Arc::make_mut(&mut self.bins) {
            Arc::make_mut(bin).retain(|path, _| keeps(path));
        }
    }
}
