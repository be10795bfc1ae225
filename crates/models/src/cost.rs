//! What calls cost, and how many may go at once under a cap.

use std::fmt;
use std::ops::AddAssign;

use genai_prices::{PriceRequest, Usage, UsageKey};
use serde::{Deserialize, Serialize};
use skep_swarm::file::{Dollars, Price};

use crate::{Settings, Tokens};

const NANOS: f64 = 1e9;

/// A sum of money. It is written as `{usd}`, which is null if a part of it is not known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Written", into = "Written")]
pub struct Cost {
    /// What has been counted, in billionths of a dollar, so that sums are exact.
    nanos: u64,
    is_partial: bool,
}

#[derive(Serialize, Deserialize)]
struct Written {
    usd: Option<f64>,
    /// Without `usd`, what has been counted all the same: the known parts, and estimates.
    #[serde(skip_serializing_if = "Option::is_none")]
    counted: Option<f64>,
}

impl From<Written> for Cost {
    fn from(written: Written) -> Self {
        written.usd.map_or(Self::of(written.counted.unwrap_or(0.0)).as_estimate(), Self::of)
    }
}

impl From<Cost> for Written {
    fn from(cost: Cost) -> Self {
        let (usd, has_counted) = (cost.known_usd(), cost.is_partial && cost.nanos > 0);
        Self { usd: (!cost.is_partial).then_some(usd), counted: has_counted.then_some(usd) }
    }
}

impl Cost {
    pub fn of(usd: f64) -> Self {
        Self { nanos: (usd * NANOS).round() as u64, is_partial: false }
    }

    pub fn unknown() -> Self {
        Self { nanos: 0, is_partial: true }
    }

    /// The same sum, which still counts towards a cap, but is not reported as known.
    pub fn as_estimate(self) -> Self {
        Self { is_partial: true, ..self }
    }

    pub fn known_usd(self) -> f64 {
        self.nanos as f64 / NANOS
    }

    pub fn is_known(self) -> bool {
        !self.is_partial
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, more: Self) {
        *self = Self {
            nanos: self.nanos.saturating_add(more.nanos),
            is_partial: self.is_partial || more.is_partial,
        };
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let usd = self.known_usd();
        let places = if usd == 0.0 || usd >= 1.0 {
            2
        } else if usd >= 0.001 {
            4
        } else {
            6
        };
        match (self.is_partial, self.nanos) {
            (true, 0) => write!(f, "cost unknown"),
            (true, _) => write!(f, "about ${usd:.places$} or more"),
            (false, _) => write!(f, "${usd:.places$}"),
        }
    }
}

/// How a model's tokens are priced.
#[derive(Debug, Clone)]
pub enum Tariff {
    Given(Price),
    /// The table of public prices is asked, by the server's address and the model's name.
    Listed {
        url: String,
        model: String,
    },
}

impl Tariff {
    pub fn of(settings: &Settings, given: Option<Price>) -> Self {
        let listed =
            || Self::Listed { url: settings.server().into(), model: settings.name.clone() };
        given.map_or_else(listed, Self::Given)
    }

    pub fn cost(&self, tokens: Tokens) -> Cost {
        let Tokens { input, output, cached, cache_written } = tokens;
        match self {
            Self::Given(price) => {
                let parts = [
                    (input.saturating_sub(cached + cache_written), price.input),
                    (cached, price.cached.unwrap_or(price.input)),
                    (cache_written, price.cache_write.unwrap_or(price.input)),
                    (output, price.output),
                ];
                Cost::of(
                    parts.iter().map(|(count, Dollars(price))| *count as f64 * price / 1e6).sum(),
                )
            }
            // Loading the table takes tens of milliseconds, and it has no server on this machine.
            Self::Listed { url, .. } if url.starts_with("http://") => Cost::unknown(),
            Self::Listed { url, model } => {
                let usage = Usage::from([
                    (UsageKey::INPUT_TOKENS, input.max(cached + cache_written) as f64),
                    (UsageKey::CACHE_READ_TOKENS, cached as f64),
                    (UsageKey::CACHE_WRITE_TOKENS, cache_written as f64),
                    (UsageKey::OUTPUT_TOKENS, output as f64),
                ]);
                let price = genai_prices::calculate(
                    &PriceRequest::new(model, &usage).with_provider_api_url(url),
                );
                price.map_or(Cost::unknown(), |price| Cost::of(price.total_price))
            }
        }
    }
}

/// What has been spent under one cap, and what is set aside for the calls that are under way.
///
/// A call begins only if the cap would hold even if all those came to their most. So the cap is
/// passed by the last call alone.
#[derive(Debug, Clone, Copy, Default)]
pub struct Account {
    pub spent: Cost,
    reserved: u64,
    calls: u32,
    /// Until one call has shown what the provider really counts, calls go one at a time.
    dearest: Option<u64>,
}

/// What is set aside for one call.
#[derive(Debug, Clone, Copy)]
pub struct Reserve(u64);

impl Account {
    pub fn has_reached(&self, Dollars(cap): Dollars) -> bool {
        self.spent.nanos >= Cost::of(cap).nanos
    }

    pub fn has_room(&self, Dollars(cap): Dollars) -> bool {
        (self.calls == 0 || self.dearest.is_some())
            && self.spent.nanos.saturating_add(self.reserved) < Cost::of(cap).nanos
    }

    /// `most` is what the call could cost, going by its prompt.
    pub fn begin_call(&mut self, most: Cost) -> Reserve {
        let reserve = most.nanos.max(self.dearest.unwrap_or(0));
        (self.reserved, self.calls) = (self.reserved.saturating_add(reserve), self.calls + 1);
        Reserve(reserve)
    }

    /// `cost` has been added to `spent` already. It is `None` if the call came to nothing.
    pub fn end_call(&mut self, Reserve(reserve): Reserve, cost: Option<Cost>) {
        (self.reserved, self.calls) = (self.reserved.saturating_sub(reserve), self.calls - 1);
        self.dearest = self.dearest.max(cost.map(|cost| cost.nanos));
    }
}

#[cfg(test)]
mod tests {
    use skep_swarm::file::Provider;

    use super::*;

    const TOKENS: Tokens =
        Tokens { input: 100_000, output: 10_000, cached: 80_000, cache_written: 0 };

    #[test]
    fn cached_tokens_are_priced_as_such() {
        let price = serde_json::json!({ "input": 3, "cached": 0.3, "output": 15 });
        assert_eq!(
            Tariff::Given(serde_json::from_value(price).unwrap()).cost(TOKENS),
            Cost::of(0.234)
        );
    }

    #[test]
    fn the_table_prices_a_model_only_at_a_server_that_it_knows() {
        let cost = |base_url: Option<&str>, name: &str| {
            let settings = Settings {
                base_url: base_url.map(Into::into),
                ..Settings::new(Provider::Anthropic, name.into())
            };
            Tariff::of(&settings, None).cost(TOKENS)
        };
        assert_eq!(cost(None, "claude-sonnet-4-5"), Cost::of(0.234));

        assert_eq!(
            [cost(None, "no-such-model"), cost(Some("https://llm.example"), "claude-sonnet-4-5")],
            [Cost::unknown(); 2]
        );
    }

    #[test]
    fn a_sum_with_an_unknown_part_is_null() {
        let mut sum = Cost::of(0.5);
        sum += Cost::unknown();
        assert_eq!(
            (serde_json::to_string(&sum).unwrap(), sum.to_string()),
            (r#"{"usd":null,"counted":0.5}"#.into(), "about $0.5000 or more".into())
        );
    }
}
