//! The content gate (15): what it looks for, what it asks a model, and how it reads the answer.

#![deny(clippy::disallowed_methods)]

mod model;
mod prefilter;
mod ruling;
mod settings;

pub(crate) use model::read_answer;
pub use model::{Answered, Question};
pub(crate) use prefilter::prefilter;
pub(crate) use ruling::{Ruling, Side, Verdict};
pub use settings::JudgeModel;
pub(crate) use settings::{Boundary, Fail, HostedJudge, JudgeFields, JudgeSettings, Mode};
