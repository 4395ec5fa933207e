//! The state of one of the program's own operators or aggregates, as a checkpoint holds it.
//!
//! It is in postcard's form, which names no types, so the bytes of one type often pass for another.
//! Beside the bytes is therefore a digest of the value's shape, which what is read must have too.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{BoxError, Error};
use crate::types::{Blob, shape_of};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedState {
    bytes: Blob,
    /// None for state from a checkpoint of format 1.
    shape: Option<u32>,
}

impl SavedState {
    /// Reads the state back at once, so that no checkpoint is taken from which the job could not resume.
    pub fn of<T: Serialize + DeserializeOwned>(state: &T) -> Result<SavedState, BoxError> {
        let shape = Some(shape_of(state)?);
        if let Ok(bytes) = postcard::to_stdvec(state) {
            let saved = SavedState { bytes: Blob(bytes), shape };
            if saved.read::<T>().is_ok() {
                return Ok(saved);
            }
        }
        Err("its state could not be read back from a checkpoint, which has no names: do without \
             serde's `flatten`, `untagged`, `tag` and `skip_serializing_if`, and `serde_json::Value`"
            .into())
    }

    pub fn of_format_1(bytes: Blob) -> SavedState {
        SavedState { bytes, shape: None }
    }

    pub fn read<T: Serialize + DeserializeOwned>(&self) -> Result<T, BoxError> {
        if let Ok((state, [])) = postcard::take_from_bytes::<T>(&self.bytes.0)
            && self.shape.is_none_or(|shape| shape_of(&state) == Ok(shape))
        {
            return Ok(state);
        }
        Err("its state was saved from another Rust type, or from one with other fields".into())
    }
}

/// Adds the cure to an error of [`SavedState::read`].
pub(crate) fn with_cure(error: Error) -> Error {
    error.help("give the state the type that it had, under any name").or_start_anew()
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};
    use std::fmt::Debug;

    use super::*;

    fn read_as<T: Serialize + DeserializeOwned>(
        state: impl Serialize + DeserializeOwned,
    ) -> Option<T> {
        SavedState::of(&state).unwrap().read().ok()
    }

    #[track_caller]
    fn assert_comes_back<T: Serialize + DeserializeOwned + PartialEq + Debug>(state: T) {
        assert_eq!(SavedState::of(&state).unwrap().read::<T>().unwrap(), state);
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Mean {
        sum: i64,
        count: i64,
    }

    #[test]
    fn state_comes_back_as_it_was() {
        assert_comes_back((Some(None::<i32>), Some(()), i128::MIN, f64::INFINITY));
        assert_comes_back((0..100).map(|n| (n > 7).then_some(n)).collect::<HashSet<_>>());
        assert_comes_back(HashMap::from([((1, 'a'), Ok(2)), ((3, 'b'), Err("x".to_owned()))]));
        assert_comes_back(std::net::IpAddr::from([127, 0, 0, 1]));
    }

    #[test]
    fn a_type_may_be_renamed_and_an_enum_may_grow() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Average {
            sum: i64,
            count: i64,
        }
        #[derive(Serialize, Deserialize)]
        enum Two {
            Off,
            On,
        }
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        enum Three {
            Off,
            On,
            Broken,
        }
        assert_eq!(read_as(Mean { sum: 9, count: 2 }), Some(Average { sum: 9, count: 2 }));
        assert_eq!(read_as(Two::On), Some(Three::On));
    }

    #[test]
    fn another_type_field_or_order_is_noticed() {
        #[derive(Serialize, Deserialize)]
        struct Swapped {
            count: i64,
            sum: i64,
        }
        #[derive(Serialize, Deserialize)]
        struct Retyped {
            sum: u64,
            count: i64,
        }
        #[derive(Serialize, Deserialize)]
        struct Shorter {
            sum: i64,
        }
        #[derive(Serialize, Deserialize)]
        enum Reordered {
            Err(u8),
            Ok(u8),
        }
        let mean = || Mean { sum: 9, count: 2 };
        assert!(read_as::<i64>(101_u64).is_none());
        assert!(read_as::<Vec<u8>>("text".to_owned()).is_none());
        assert!(read_as::<Swapped>(mean()).is_none());
        assert!(read_as::<Retyped>(mean()).is_none());
        assert!(read_as::<Shorter>(mean()).is_none());
        assert!(read_as::<Mean>(Shorter { sum: 9 }).is_none());
        assert!(read_as::<Vec<Reordered>>(vec![Ok(1_u8), Err(2_u8)]).is_none());
    }

    #[test]
    fn what_could_not_be_read_back_is_not_saved() {
        #[derive(Serialize, Deserialize)]
        #[serde(untagged)]
        enum Untagged {
            Number(i64),
        }
        #[derive(Serialize, Deserialize)]
        struct Flat {
            #[serde(flatten)]
            mean: Mean,
        }
        #[derive(Serialize, Deserialize)]
        struct Sparse {
            #[serde(skip_serializing_if = "Option::is_none")]
            first: Option<u8>,
            rest: Vec<u8>,
        }
        let outcomes = [
            SavedState::of(&Untagged::Number(1)),
            SavedState::of(&Flat { mean: Mean { sum: 9, count: 2 } }),
            SavedState::of(&Sparse { first: None, rest: vec![0] }),
            SavedState::of(&serde_json::json!({"a": true})),
        ];
        for outcome in outcomes {
            assert!(outcome.err().unwrap().to_string().contains("could not be read back"));
        }
    }
}
