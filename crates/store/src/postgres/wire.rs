//! How values go to the server and come back.
//!
//! PostgreSQL's text cannot hold U+0000, and users' text can. So U+0000 is stored as U+0001 twice,
//! and U+0001 as U+0001 U+0002, which keeps the order of keys and their prefixes.

use std::borrow::Cow;

use jiff::Timestamp;
use skep_protocol::{Key, Taint};
use tokio_postgres::types::{ToSql, Type};

use crate::error::Fallible;
use crate::row::{Row, Stored};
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

impl Row for tokio_postgres::Row {
    fn position(&self, column: &str) -> Fallible<usize> {
        let position = self.columns().iter().position(|known| known.name() == column);
        position.ok_or_else(|| format!("there is no column `{column}`").into())
    }

    fn cell(&self, at: usize) -> Fallible<Stored<'_>> {
        let texts =
            |texts: Vec<&str>| texts.into_iter().map(|text| unescape(text).into()).collect();
        let cell = match *self.columns()[at].type_() {
            Type::BOOL => self.try_get::<_, Option<bool>>(at)?.map(i64::from).map(Stored::Integer),
            Type::INT8 => self.try_get::<_, Option<_>>(at)?.map(Stored::Integer),
            Type::FLOAT4 => self.try_get::<_, Option<_>>(at)?.map(Stored::Real),
            Type::FLOAT4_ARRAY => self.try_get::<_, Option<_>>(at)?.map(Stored::Vector),
            Type::TEXT_ARRAY => self.try_get::<_, Option<_>>(at)?.map(texts).map(Stored::Texts),
            _ => self.try_get::<_, Option<_>>(at)?.map(unescape).map(Stored::Text),
        };
        Ok(cell.unwrap_or(Stored::Null))
    }
}

fn escape(text: &str) -> Cow<'_, str> {
    match text.bytes().any(|byte| byte < 2) {
        true => text.replace('\u{1}', "\u{1}\u{2}").replace('\0', "\u{1}\u{1}").into(),
        false => text.into(),
    }
}

fn unescape(text: &str) -> Cow<'_, str> {
    match text.contains('\u{1}') {
        true => text.replace("\u{1}\u{1}", "\0").replace("\u{1}\u{2}", "\u{1}").into(),
        false => text.into(),
    }
}

macro_rules! bound {
    ($($type:ty: |$value:ident| $bind:expr;)*) => {$(
        impl Bind for $type {
            fn bind(&self) -> impl ToSql + Send + Sync {
                let $value = self;
                $bind
            }
        }
    )*};
}

bound! {
    bool: |flag| *flag;
    f32: |number| *number;
    i64: |number| *number;
    u32: |number| i64::from(*number);
    u64: |number| i64::try_from(*number).unwrap_or(i64::MAX);
    usize: |number| i64::try_from(*number).unwrap_or(i64::MAX);
    Timestamp: |time| time.as_microsecond();
    str: |text| escape(text);
    String: |text| escape(text);
    Key: |key| escape(key.as_str());
    Taint: |taint| escape(taint.as_str());
    RunId: |run| escape(run.as_str());
    Status: |status| status.to_string();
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
            assert_eq!(unescape(&escape(text)), *text);
            assert!(texts.iter().all(|other| text.cmp(other) == escape(text).cmp(&escape(other))));
        }
    }
}
