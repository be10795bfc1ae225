//! Reads the rows of either database, whose columns have the same names, into the store's types.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use skep_protocol::{Key, Taint};

use crate::error::Fallible;

/// One cell, in the forms that the databases have. A flag is an integer, and so is a time.
pub(crate) enum Stored<'a> {
    Null,
    Integer(i64),
    Real(f32),
    Text(Cow<'a, str>),
    Texts(Vec<String>),
    Vector(Vec<f32>),
}

/// A row of a query's result.
pub(crate) trait Row {
    fn position(&self, column: &str) -> Fallible<usize>;

    fn cell(&self, position: usize) -> Fallible<Stored<'_>>;

    fn at<T: Field>(&self, position: usize) -> Fallible<T> {
        T::read(self.cell(position)?)
    }

    fn field<T: Field>(&self, column: &str) -> Fallible<T> {
        self.at(self.position(column)?)
    }

    fn text(&self, column: &str) -> Fallible<Cow<'_, str>> {
        match self.cell(self.position(column)?)? {
            Stored::Text(text) => Ok(text),
            _ => Err(format!("the column `{column}` holds no text").into()),
        }
    }

    /// Reads a column that holds JSON as text.
    fn json<T: DeserializeOwned>(&self, column: &str) -> Fallible<T> {
        Ok(serde_json::from_str(&self.text(column)?)?)
    }
}

/// A value that one cell can hold.
pub(crate) trait Field: Sized {
    fn read(cell: Stored<'_>) -> Fallible<Self>;
}

macro_rules! fields {
    ($($type:ty: $form:ident($stored:ident) => $read:expr;)*) => {$(
        impl Field for $type {
            fn read(cell: Stored<'_>) -> Fallible<Self> {
                match cell {
                    Stored::$form($stored) => Ok($read),
                    _ => Err(concat!("a cell holds no ", stringify!($type)).into()),
                }
            }
        }
    )*};
}

fields! {
    bool: Integer(number) => number != 0;
    i64: Integer(number) => number;
    u32: Integer(number) => number.try_into()?;
    u64: Integer(number) => number.try_into()?;
    usize: Integer(number) => number.try_into()?;
    Timestamp: Integer(number) => Timestamp::from_microsecond(number)?;
    f32: Real(number) => number;
    String: Text(text) => text.into_owned();
    Key: Text(text) => text.parse()?;
    Taint: Text(text) => Taint::new(&text);
    crate::RunId: Text(text) => Self(text.into_owned());
    crate::Status: Text(text) => text.parse()?;
    Vec<String>: Texts(texts) => texts;
    Vec<f32>: Vector(vector) => vector;
}

impl<T: Field> Field for Option<T> {
    fn read(cell: Stored<'_>) -> Fallible<Self> {
        match cell {
            Stored::Null => Ok(None),
            cell => T::read(cell).map(Some),
        }
    }
}

/// What a whole row is read as. A field or a tuple takes the first columns, and a struct goes by
/// their names.
pub(crate) trait FromRow: Sized {
    fn from_row(row: &impl Row) -> Fallible<Self>;
}

impl<T: Field> FromRow for T {
    fn from_row(row: &impl Row) -> Fallible<Self> {
        row.at(0)
    }
}

impl<A: Field, B: Field> FromRow for (A, B) {
    fn from_row(row: &impl Row) -> Fallible<Self> {
        Ok((row.at(0)?, row.at(1)?))
    }
}

impl<A: Field, B: Field, C: Field> FromRow for (A, B, C) {
    fn from_row(row: &impl Row) -> Fallible<Self> {
        Ok((row.at(0)?, row.at(1)?, row.at(2)?))
    }
}
