//! Keeps private data, and the values that runs redact, out of what agents log.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Weak};

use indexmap::IndexSet;
use skep_protocol::{Taint, text};

use crate::lock;
use crate::mask::MASKED;

/// Of the runs that have ended, the newest values are still masked, up to this weight.
const REMEMBERED: usize = 16_000_000;
/// A value weighs its bytes, but at least so much. So at most 10,000 are remembered.
const LEAST_WEIGHT: usize = 1600;

/// One host's filter. A shared process may write of a run long after that has ended, so the filter
/// outlasts the runs that it has learned from.
#[derive(Default)]
pub struct LogFilter(Mutex<Learned>);

#[derive(Default)]
struct Learned {
    is_withholding: bool,
    masked: RedactedValues,
    /// Each value comes with the sign of life of its run. The oldest is first.
    values: Vec<(String, Weak<()>)>,
    weight: usize,
    /// This much of the weight was left when old values were last forgotten.
    kept: usize,
}

impl LogFilter {
    /// From now on nothing that agents write is shown, since it may be private.
    pub fn withhold(&self) {
        lock(&self.0).is_withholding = true;
    }

    /// Masks these values. They are not forgotten for as long as the caller holds on to `run`.
    pub fn redact(&self, run: &Arc<()>, new: impl Iterator<Item = String> + Clone) {
        let Learned { masked, values, weight, kept, .. } = &mut *lock(&self.0);
        let weigh = |value: &String| value.len().max(LEAST_WEIGHT);
        masked.extend(new.clone());
        for value in new {
            *weight += weigh(&value);
            values.push((value, Arc::downgrade(run)));
        }
        if *weight > 2 * REMEMBERED.max(*kept) {
            let mut newer = *weight;
            values.retain(|(value, run)| {
                newer -= weigh(value);
                newer < REMEMBERED || run.strong_count() > 0
            });
            *weight = values.iter().map(|(value, _)| weigh(value)).sum();
            (*masked, *kept) = (RedactedValues::default(), *weight);
            masked.extend(values.iter().map(|(value, _)| value.clone()));
        }
    }

    pub(crate) fn text(&self, text: &str) -> String {
        let learned = lock(&self.0);
        let is_withheld = learned.is_withholding && !text.is_empty();
        if is_withheld { Taint::WITHHELD.into() } else { learned.masked.text(text) }
    }
}

/// Values that are masked wherever they stand in a text.
#[derive(Clone, Default)]
pub struct RedactedValues {
    values: IndexSet<String>,
    /// Each way in which a value may be written, with that value's position.
    spellings: HashMap<String, usize>,
    /// The lengths of the spellings, by their first bytes. So a text is read once, however many there are.
    lengths: HashMap<[u8; RedactedValues::SHORTEST], BTreeSet<usize>>,
}

impl RedactedValues {
    /// A value of this length, such as a card's check digits, is masked only where it is a whole word.
    /// A shorter one is masked only in its own field, since that would garble ordinary text.
    pub const SHORTEST: usize = 3;

    /// Masks these values from now on.
    pub fn extend(&mut self, values: impl IntoIterator<Item = String>) {
        for value in values {
            let spellings = text::spellings(&value);
            let (position, _) = self.values.insert_full(value);
            for spelling in spellings {
                if let Some(start) = spelling.as_bytes().first_chunk() {
                    self.lengths.entry(*start).or_default().insert(spelling.len());
                    self.spellings.insert(spelling, position);
                }
            }
        }
    }

    /// The values that it knows, in the order in which it learned them.
    pub fn values(&self) -> &IndexSet<String> {
        &self.values
    }

    /// Where each value that it knows stands in the text, with that value's position.
    fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, usize, usize)> + 'a {
        let is_word_at = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_alphanumeric);
        let value_at = move |start: usize| {
            let lengths = self.lengths.get(text.as_bytes()[start..].first_chunk()?)?;
            lengths.iter().rev().find_map(|&length| {
                let (end, position) =
                    (start + length, self.spellings.get(text.get(start..start + length)?)?);
                let is_within_word =
                    is_word_at(end) || start.checked_sub(1).is_some_and(is_word_at);
                (length > Self::SHORTEST || !is_within_word).then_some((start, end, *position))
            })
        };
        let mut from = if self.values.is_empty() { text.len() } else { 0 };
        std::iter::from_fn(move || {
            let found = (from..text.len()).find_map(value_at)?;
            from = found.1;
            Some(found)
        })
    }

    /// How much of a text can be shown before more of it has come: all but an end that may be the start of a value.
    pub fn settled(&self, text: &str) -> usize {
        let longest = |at: usize| self.lengths.get(text.as_bytes()[at..].first_chunk()?)?.last();
        let may_go_on = |at: &usize| match &text.as_bytes()[*at..] {
            end if end.len() < Self::SHORTEST => {
                self.lengths.keys().any(|start| start.starts_with(end))
            }
            end => longest(*at).is_some_and(|length| end.len() <= *length),
        };
        let settled = (0..text.len()).find(may_go_on).unwrap_or(text.len());
        let within = self.find(text).find(|(start, end, _)| (start..end).contains(&&settled));
        text.floor_char_boundary(within.map_or(settled, |(start, ..)| start))
    }

    /// Those of the values that it knows which stand in the text.
    pub fn values_in(&self, text: &str) -> Vec<String> {
        let positions = BTreeSet::from_iter(self.find(text).map(|(.., position)| position));
        positions.into_iter().map(|position| self.values[position].clone()).collect()
    }

    pub fn text(&self, text: &str) -> String {
        let (mut masked, mut from) = (String::with_capacity(text.len()), 0);
        for (start, end, _) in self.find(text) {
            masked.extend([&text[from..start], MASKED]);
            from = end;
        }
        masked + &text[from..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_run_kept_out_of_the_log_stays_out_after_its_end() {
        let filter = LogFilter::default();
        filter.redact(&Arc::new(()), ["4111-1111".to_owned()].into_iter());
        assert_eq!(filter.text("charged 4111-1111"), "charged ***");
        filter.withhold();
        assert_eq!(filter.text("the diagnosis"), Taint::WITHHELD);
        assert_eq!(filter.text(""), "");
    }

    #[test]
    fn an_old_value_is_forgotten_by_its_size() {
        let filter = LogFilter::default();
        {
            // Learning so much would take long, so it is put in place.
            let learned = &mut *lock(&filter.0);
            learned.values.push(("x".repeat(REMEMBERED), Weak::new()));
            learned.values.extend((0..10_000).map(|number| (format!("<{number}>"), Weak::new())));
            learned.weight = 2 * REMEMBERED;
        }
        filter.redact(&Arc::new(()), ["newest".to_owned()].into_iter());
        assert_eq!(lock(&filter.0).values.len(), 10_000);
        assert_eq!(filter.text("<0> <1> newest"), "<0> *** ***");
    }

    #[test]
    fn only_old_values_of_runs_that_have_ended_are_forgotten() {
        let (filter, live) = (LogFilter::default(), Arc::new(()));
        filter.redact(&live, ["still-running".to_owned()].into_iter());
        for number in 0..20_000 {
            filter.redact(&Arc::new(()), [format!("<{number}>")].into_iter());
        }
        assert_eq!(filter.text("still-running <0> <19999>"), "*** <0> ***");
    }
}
