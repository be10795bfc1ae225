//! The mark on whatever derives from a private agent.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const ARROW: &str = " → ";
/// A longer path loses its middle, so that a loop cannot make it grow.
const MAX_STOPS: usize = 12;

/// The path by which a value came from a private agent, such as `lab → steps.tests`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint(Arc<str>);

impl Taint {
    /// What stands for a private value where that may not be shown.
    pub const WITHHELD: &str = "(private, and so not shown)";

    pub fn new(path: &str) -> Self {
        Self(path.into())
    }

    /// The path, one stop further.
    pub fn via(&self, stop: impl fmt::Display) -> Self {
        let stop = stop.to_string();
        let mut stops = Vec::from_iter(self.0.split(ARROW).chain([stop.as_str()]));
        stops.dedup();
        if stops.len() > MAX_STOPS {
            stops.splice(MAX_STOPS / 2..MAX_STOPS / 2 + 2, ["…"]);
        }
        Self(stops.join(ARROW).into())
    }

    /// Why the value may not go to `external`.
    pub fn refusal(&self, external: impl fmt::Display) -> String {
        format!(
            "private data may not reach `{external}`, which is external: {}",
            self.via(&external)
        )
    }

    /// Says why the value may not go to an agent or a model of a swarm file, and what to change.
    pub fn refusal_with_remedy(&self, external: impl fmt::Display) -> String {
        format!(
            "{}. If it may have such data, declare it `external: false`",
            self.refusal(external)
        )
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_path_keeps_its_ends() {
        let path = (1..=100).fold(Taint::new("lab"), |path, stop| path.via(stop).via(stop));
        assert_eq!(path.as_str(), "lab → 1 → 2 → 3 → 4 → 5 → … → 96 → 97 → 98 → 99 → 100");
    }
}
