//! Cuts a text into passages, and a passage or a query into words.

use std::collections::HashSet;

use unicode_segmentation::UnicodeSegmentation;

/// About what the usual embedding model reads: 256 tokens.
const PASSAGE_BYTES: usize = 1000;
const MAX_TERMS: usize = 128;

/// They say nothing of what a query is about, and would match nearly everything.
const FILLERS: &str = "a an and are as at be been by can could d did do does for from had has have how i if in \
    is it its ll m me my of on or please re s should so t that the their them there these they this to us \
    ve was we were what when where which who why will with would you your";

/// Consecutive pieces of the text, trimmed. Each ends at a paragraph, or else at a line, a
/// sentence, a word or a character.
pub fn passages(text: &str) -> Vec<&str> {
    let (mut passages, mut rest) = (Vec::new(), text.trim());
    while rest.len() > PASSAGE_BYTES {
        let window = &rest[..rest.floor_char_boundary(PASSAGE_BYTES)];
        let ends = [
            window.rfind("\n\n"),
            window.rfind('\n'),
            window.split_sentence_bound_indices().last().map(|(at, _)| at),
            window.rfind(char::is_whitespace),
        ];
        let end = ends.into_iter().flatten().find(|end| *end > PASSAGE_BYTES / 4);
        let (passage, after) = rest.split_at(end.unwrap_or(window.len()));
        passages.push(passage.trim_end());
        rest = after.trim_start();
    }
    passages.extend((!rest.is_empty()).then_some(rest));
    passages
}

/// In scripts that are written without spaces, such as Chinese, each character is a word.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.unicode_words().flat_map(|word| word.split(|c: char| !c.is_alphanumeric()));
    parts.filter(|word| !word.is_empty())
}

/// What the index is given for a passage.
pub(crate) fn indexed(text: &str) -> String {
    Vec::from_iter(words(text)).join(" ")
}

/// What a query looks for: its words, and each two neighbouring characters that may make one.
pub(crate) fn terms(query: &str) -> Vec<String> {
    let words = Vec::from_iter(words(query).map(str::to_lowercase));
    let is_character = |word: &String| !word.is_ascii() && word.chars().count() == 1;
    let pairs =
        words.windows(2).filter(|pair| pair.iter().all(is_character)).map(|pair| pair.join(" "));
    let is_filler = |word: &String| FILLERS.split(' ').any(|filler| filler == word);
    let has_more = !words.iter().all(is_filler);
    let telling = words.iter().filter(|word| !has_more || !is_filler(word)).cloned();
    let mut seen = HashSet::new();
    telling.chain(pairs).filter(|term| seen.insert(term.clone())).take(MAX_TERMS).collect()
}

/// The passages of a text that is not stored which have a query's words, the rarest words first.
pub fn find<'a>(text: &'a str, query: &str) -> Vec<&'a str> {
    let terms = Vec::from_iter(terms(query).into_iter().map(|term| format!(" {term}")));
    let passages = passages(text);
    let holds = |passage: &&str| {
        let words = format!(" {}", indexed(passage).to_lowercase());
        Vec::from_iter((0..terms.len()).filter(|at| words.contains(&terms[*at])))
    };
    let held = Vec::from_iter(passages.iter().map(holds));
    let mut counts = vec![0.0_f32; terms.len()];
    for term in held.iter().flatten() {
        counts[*term] += 1.0;
    }
    let score = |held: &Vec<usize>| {
        held.iter().map(|term| (passages.len() as f32 / counts[*term]).ln_1p()).sum()
    };
    let mut scored: Vec<(f32, &str)> =
        held.iter().map(score).zip(passages.iter().copied()).collect();
    scored.retain(|(score, _)| *score > 0.0);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().map(|(_, passage)| passage).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passages_end_at_the_widest_break_and_lose_nothing() {
        let paragraph = "A short sentence stands here. ".repeat(20);
        assert_eq!(passages(&format!("{paragraph}\n\n{paragraph}")), [paragraph.trim(); 2]);
        for text in [paragraph.repeat(9), "电池".repeat(900), "x".repeat(2500), " \n".into()] {
            let passages = passages(&text);
            assert!(passages.iter().all(|passage| (1..=PASSAGE_BYTES).contains(&passage.len())));
            assert_eq!(passages.concat().replace(' ', ""), text.trim().replace(' ', ""));
        }
    }

    #[test]
    fn a_query_is_only_words() {
        assert_eq!(terms("What is \"e-mail\" NEAR(x:y*)?"), ["e", "mail", "near", "x", "y"]);
        assert_eq!(terms("固态电池"), ["固", "态", "电", "池", "固 态", "态 电", "电 池"]);
        assert_eq!(terms("The Who"), ["the", "who"]);
    }
}
