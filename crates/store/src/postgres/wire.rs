//! How values go to the server and come back.
//!
//! PostgreSQL's text cannot hold U+0000, and users' text can. So U+0000 is stored as U+0001 twice,
//! and U+0001 as U+0001 U+0002, which keeps the order of keys and their prefixes.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use skep_protocol::{Key, Taint};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSqlOwned, ToSql};

use super::fault::Attempt;
use crate::{RunId, Status};

pub(super) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// The values of a statement's `$1`, `$2` and so on.
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$(&$crate::postgres::wire::Bind::bind(&$value)),*] };
}
pub(super) use params;

/// A value that a statement can be given.
pub(super) trait Bind {
    fn bind(&self) -> impl ToSql + Send + Sync;
}

/// A value that a row can hold.
pub(super) trait Field: Sized {
    type Stored: FromSqlOwned;

    fn read(stored: Self::Stored) -> Attempt<Self>;
}

/// Gives a row [`Self::field`].
pub(super) trait Fields {
    fn field<T: Field>(&self, name: &str) -> Attempt<T>;

    /// A field that holds JSON as text.
    fn json<T: DeserializeOwned>(&self, name: &str) -> Attempt<T> {
        Ok(serde_json::from_str(&self.field::<String>(name)?)?)
    }
}

impl Fields for Row {
    fn field<T: Field>(&self, name: &str) -> Attempt<T> {
        T::read(self.try_get(name)?)
    }
}

fn escape(text: &str) -> Cow<'_, str> {
    match text.bytes().any(|byte| byte < 2) {
        true => text.replace('\u{1}', "\u{1}\u{2}").replace('\0', "\u{1}\u{1}").into(),
        false => text.into(),
    }
}

fn unescape(text: String) -> String {
    match text.contains('\u{1}') {
        true => text.replace("\u{1}\u{1}", "\0").replace("\u{1}\u{2}", "\u{1}"),
        false => text,
    }
}

macro_rules! carried {
    ($($type:ty as $stored:ty: |$value:ident| $bind:expr, |$text:ident| $read:expr;)*) => {$(
        impl Bind for $type {
            fn bind(&self) -> impl ToSql + Send + Sync {
                let $value = self;
                $bind
            }
        }

        impl Field for $type {
            type Stored = $stored;

            fn read($text: $stored) -> Attempt<Self> {
                Ok($read)
            }
        }
    )*};
}

carried! {
    bool as bool: |value| *value, |value| value;
    f32 as f32: |value| *value, |value| value;
    i64 as i64: |value| *value, |value| value;
    u32 as i64: |value| i64::from(*value), |value| value.try_into()?;
    u64 as i64: |value| i64::try_from(*value).unwrap_or(i64::MAX), |value| value.try_into()?;
    usize as i64: |value| i64::try_from(*value).unwrap_or(i64::MAX), |value| value.try_into()?;
    Timestamp as i64: |value| value.as_microsecond(), |value| Timestamp::from_microsecond(value)?;
    String as String: |value| escape(value), |value| unescape(value);
    Key as String: |value| escape(value.as_str()), |value| unescape(value).parse()?;
    Taint as String: |value| escape(value.as_str()), |value| Taint::new(&unescape(value));
    RunId as String: |value| escape(value.as_str()), |value| RunId(unescape(value));
    Status as String: |value| value.to_string(), |value| value.parse()?;
}

impl Bind for str {
    fn bind(&self) -> impl ToSql + Send + Sync {
        escape(self)
    }
}

impl<T: Bind + ?Sized> Bind for &T {
    fn bind(&self) -> impl ToSql + Send + Sync {
        T::bind(self)
    }
}

impl<T: Bind> Bind for Option<T> {
    fn bind(&self) -> impl ToSql + Send + Sync {
        self.as_ref().map(T::bind)
    }
}

impl<T: Bind> Bind for [T] {
    fn bind(&self) -> impl ToSql + Send + Sync {
        Vec::from_iter(self.iter().map(T::bind))
    }
}

impl<T: Bind> Bind for Vec<T> {
    fn bind(&self) -> impl ToSql + Send + Sync {
        self.as_slice().bind()
    }
}

impl<T: Field> Field for Option<T> {
    type Stored = Option<T::Stored>;

    fn read(stored: Self::Stored) -> Attempt<Self> {
        stored.map(T::read).transpose()
    }
}

impl<T: Field> Field for Vec<T> {
    type Stored = Vec<T::Stored>;

    fn read(stored: Self::Stored) -> Attempt<Self> {
        stored.into_iter().map(T::read).collect()
    }
}

/// One field of each item, for a statement to `unnest`.
pub(super) fn column<'a, T, F>(items: &'a [T], field: impl FnMut(&'a T) -> F) -> Vec<F> {
    items.iter().map(field).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_keeps_text_and_its_order() {
        let letters = ["", "\0", "\u{1}", "\u{2}", "a"];
        let pairs = letters.map(|a| letters.map(|b| letters.map(|c| format!("{a}{b}{c}"))));
        let texts = pairs.as_flattened().as_flattened();
        for text in texts {
            assert!(!escape(text).contains('\0'));
            assert_eq!(unescape(escape(text).into()), *text);
            assert!(texts.iter().all(|other| text.cmp(other) == escape(text).cmp(&escape(other))));
        }
    }
}
