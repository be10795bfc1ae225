//! Lengths of time, as people write them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use schemars::{JsonSchema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

const LONGEST: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

/// A length of time such as `500ms`, `30s`, `5m`, `1h 30m` or `7d`, of at most ten years.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, serde_with::SerializeDisplay,
)]
#[serde(try_from = "Value")]
pub struct Period(pub Duration);

impl Period {
    /// When a `sleep` ends that begins `now`. The text is a length of time, or a timestamp.
    pub fn end_of_sleep(text: &str, now: Timestamp) -> Result<Timestamp, String> {
        let end = text
            .trim()
            .parse()
            .ok()
            .or_else(|| now.checked_add(text.trim().parse::<Self>().ok()?.0).ok());
        end.ok_or_else(|| {
            let text = skep_protocol::text::head(text, 80);
            format!("`{text}` is neither a length of time such as 3d, up to ten years, nor a timestamp with its zone, such as 2027-01-30T09:00:00Z")
        })
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<Span>()
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
            .and_then(Duration::try_from)
            .ok()
            .filter(|duration| *duration <= LONGEST)
            .map(Self)
            .ok_or_else(|| {
                format!("`{text}` is not a length of time such as 30s, 5m or 7d, up to ten years")
            })
    }
}

impl TryFrom<Value> for Period {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let period: Self = skep_protocol::value::as_text(&value).parse()?;
        if period.0.is_zero() {
            return Err("a length of time must be more than zero".into());
        }
        Ok(period)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", SignedDuration::try_from(self.0).map_err(|_| fmt::Error)?)
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({ "type": "string", "examples": ["30s", "5m", "7d"] })
    }
}
