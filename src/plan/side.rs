//! The two inputs of a join.

use std::ops::{Index, IndexMut};

/// It indexes whatever there is one of for each input. An operator with one input has only the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Left,
    Right,
}

impl Side {
    pub const BOTH: [Side; 2] = [Side::Left, Side::Right];

    pub fn other(self) -> Side {
        match self {
            Side::Left => Side::Right,
            Side::Right => Side::Left,
        }
    }

    /// The input that a column is of, among the columns of both.
    pub fn of_column(column: usize, left_width: usize) -> Side {
        if column < left_width { Side::Left } else { Side::Right }
    }

    /// Where the input's columns begin, among those of both.
    pub fn first_column(self, left_width: usize) -> usize {
        match self {
            Side::Left => 0,
            Side::Right => left_width,
        }
    }
}

impl<T> Index<Side> for [T] {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        &self[side as usize]
    }
}

impl<T> IndexMut<Side> for [T] {
    fn index_mut(&mut self, side: Side) -> &mut T {
        &mut self[side as usize]
    }
}

impl<T> Index<Side> for Vec<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        &self[side as usize]
    }
}
