//! A value as a page shows it: text as it is, anything else as indented JSON, and only so much.

use serde::Serialize;
use serde_json::Value;

const MAX_BYTES: usize = 16 << 10;
const GENEROUS_BYTES: usize = 256 << 10;
const BRIEF_BYTES: usize = 200;

#[derive(Serialize)]
pub struct Shown {
    text: String,
    is_cut: bool,
}

impl Shown {
    pub fn of(value: &Value) -> Self {
        Self::within(MAX_BYTES, value, |room| serde_json::to_writer_pretty(room, value).is_err())
    }

    /// Shows enough for a person who is asked to approve it.
    pub fn generous(value: &Value) -> Self {
        let room = GENEROUS_BYTES.min(MAX_BYTES + 32 * skep_protocol::value::size(value));
        Self::within(room, value, |room| serde_json::to_writer_pretty(room, value).is_err())
    }

    /// Shows enough for a line of a list.
    pub fn brief(value: &Value) -> Self {
        Self::within(BRIEF_BYTES, value, |room| serde_json::to_writer(room, value).is_err())
    }

    /// `overflows` writes until the room is full, so that a large value costs no more than a small one.
    fn within(most: usize, value: &Value, overflows: impl Fn(&mut &mut [u8]) -> bool) -> Self {
        if let Some(text) = value.as_str() {
            return Self {
                text: text[..text.floor_char_boundary(most)].into(),
                is_cut: text.len() > most,
            };
        }
        let mut bytes = vec![0; most];
        let mut room = &mut bytes[..];
        let (is_cut, left) = (overflows(&mut room), room.len());
        Self { text: String::from_utf8_lossy(&bytes[..most - left]).into(), is_cut }
    }
}
