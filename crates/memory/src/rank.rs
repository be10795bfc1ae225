//! One order from two kinds of score. Each kind is standardised, so neither's scale matters.

use skep_store::Score;

/// The share of its neighbours' scores that a passage gets: an answer often stands beside the words
/// of its question.
const NEIGHBOURS: f32 = 0.3;

/// The weight of a passage's words. Its meaning has the rest.
#[derive(Debug, Clone, Copy)]
pub struct Balance(f32);

impl Balance {
    /// Notes hold names, dates and numbers, which words find best.
    pub const NOTES: Self = Self(0.6);
    /// A need is seldom put in the words of a tool's description.
    pub const TOOLS: Self = Self(0.25);
}

/// Maps a value to its distance from the mean, in standard deviations.
fn standardiser(values: impl Iterator<Item = f32> + Clone) -> impl Fn(f32) -> f32 {
    let values = values.map(f64::from);
    let count = values.clone().count() as f64;
    let mean = values.clone().sum::<f64>() / count;
    let deviation = (values.map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
    move |value| if deviation > 0.0 { ((f64::from(value) - mean) / deviation) as f32 } else { 0.0 }
}

/// The best passages with their scores. Of equals, the newer goes first.
pub(crate) fn best(scores: &[Score], Balance(weight): Balance, limit: usize) -> Vec<(i64, f32)> {
    let words = standardiser(scores.iter().map(|scored| scored.words));
    let meaning = standardiser(scores.iter().filter_map(|scored| scored.meaning));
    let own = |scored: &Score| match scored.meaning {
        Some(cosine) => weight * words(scored.words) + (1.0 - weight) * meaning(cosine),
        None => words(scored.words),
    };
    let with_neighbours = |(at, score): (usize, &Score)| {
        let beside = [at.wrapping_sub(1), at + 1].into_iter().filter_map(|at| scores.get(at));
        let support: f32 = beside
            .filter(|scored| scored.memory == score.memory)
            .map(|scored| own(scored).max(0.0))
            .sum();
        (score.passage, own(score) + NEIGHBOURS * support)
    };
    let candidates = scores
        .iter()
        .enumerate()
        .filter(|(_, scored)| scored.words > 0.0 || scored.meaning.is_some());
    let mut ranked = Vec::from_iter(candidates.map(with_neighbours));
    let order = |a: &(i64, f32), b: &(i64, f32)| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0));
    if ranked.len() > limit {
        ranked.select_nth_unstable_by(limit, order);
        ranked.truncate(limit);
    }
    ranked.sort_by(order);
    ranked
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(scores: &[(i64, f32, Option<f32>)], balance: Balance) -> Vec<i64> {
        let score =
            |(passage, &(memory, words, meaning))| Score { passage, memory, words, meaning };
        let scores = Vec::from_iter((0..).zip(scores).map(score));
        best(&scores, balance, 3).into_iter().map(|(passage, _)| passage).collect()
    }

    #[test]
    fn the_balance_decides_between_words_and_meaning() {
        let scores = [(1, 900.0, Some(0.1)), (2, 0.0, Some(0.2))];
        assert_eq!(
            [Balance::NOTES, Balance::TOOLS].map(|balance| order(&scores, balance)),
            [[0, 1], [1, 0]]
        );
    }

    #[test]
    fn only_a_neighbour_in_the_same_entry_lends_its_score() {
        let scores = [(1, 1.0, None), (1, 9.0, None), (2, 1.0, None), (2, 0.0, None)];
        assert_eq!(order(&scores, Balance::NOTES), [1, 0, 2]);
    }
}
