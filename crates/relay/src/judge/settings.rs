//! The policy's `judge` section, and a hub's judge (15.6).

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skep_protocol::require;
use skep_swarm::file::{Effort, Provider};

use crate::scope::{Entry, Selector};
use crate::{Result, parse};

const TIMEOUT_SECONDS: u64 = 12;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mode {
    Off,
    #[default]
    Shadow,
    Enforce,
}

/// What happens to a message when the model gives no answer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fail {
    Open,
    #[default]
    Closed,
}

#[derive(Debug)]
pub(crate) struct JudgeSettings {
    pub(crate) mode: Mode,
    pub(crate) fail: Fail,
    pub(crate) timeout_s: u64,
    pub(crate) model: Option<JudgeModel>,
    pub(crate) budget: Budget,
    pub(crate) boundaries: Vec<Boundary>,
}

#[derive(Debug)]
pub(crate) struct Boundary {
    pub(crate) from: Entry,
    pub(crate) to: Entry,
    /// It applies only between two trees.
    pub(crate) across: bool,
}

/// The model that judges, and where its key is.
#[derive(Debug, Clone, PartialEq)]
pub struct JudgeModel {
    pub provider: Provider,
    pub name: String,
    pub base_url: Option<String>,
    pub effort: Option<Effort>,
    pub key_env: Option<String>,
    pub key_file: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Budget {
    pub(crate) per_minute: u64,
    pub(crate) per_hour: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { per_minute: 120, per_hour: 1200 }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JudgeFields {
    #[serde(default)]
    mode: Mode,
    #[serde(default)]
    fail: Fail,
    timeout_s: Option<u64>,
    model: Option<ModelFields>,
    #[serde(default)]
    budget: Budget,
    boundaries: Vec<BoundaryFields>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BoundaryFields {
    from: Selector,
    to: Selector,
    across: Option<Across>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Across {
    Tree,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ModelFields {
    id: String,
    base_url: Option<String>,
    effort: Option<String>,
    key_env: Option<String>,
    key_file: Option<PathBuf>,
}

impl JudgeFields {
    pub(crate) fn check(
        self,
        bind: &dyn Fn(Selector, Selector, bool) -> Result<Boundary>,
    ) -> Result<JudgeSettings> {
        let Self { mode, fail, timeout_s, model, budget, boundaries } = self;
        let timeout_s = timeout_s.unwrap_or(TIMEOUT_SECONDS);
        for (name, value, most) in [
            ("`judge.timeout_s`", timeout_s, 30),
            ("`judge.budget.per_minute`", budget.per_minute, 10_000),
            ("`judge.budget.per_hour`", budget.per_hour, 100_000),
            ("the length of `judge.boundaries`", boundaries.len() as u64, 64),
        ] {
            require!((1..=most).contains(&value), InvalidParams, "{name} is from 1 to {most}");
        }
        let boundaries = boundaries.into_iter().map(|b| bind(b.from, b.to, b.across.is_some()));
        let (boundaries, model) =
            (boundaries.collect::<Result<_>>()?, model.map(ModelFields::check));
        Ok(JudgeSettings { mode, fail, timeout_s, model: model.transpose()?, budget, boundaries })
    }
}

impl ModelFields {
    fn check(self) -> Result<JudgeModel> {
        let Self { id, base_url, effort, key_env, key_file } = self;
        let (provider, name) = id.split_once('/').unwrap_or_default();
        require!(
            !name.is_empty(),
            InvalidParams,
            "`judge.model.id` is provider/name, such as ollama/qwen3"
        );
        require!(
            effort
                .as_deref()
                .is_none_or(|effort| ["low", "medium", "high", "xhigh"].contains(&effort)),
            InvalidParams,
            "`judge.model.effort` is one of low, medium, high and xhigh"
        );
        require!(
            key_env.is_none() || key_file.is_none(),
            InvalidParams,
            "`judge.model` has `key_env` or `key_file`, not both"
        );
        let (provider, effort) = (parse::typed(provider.into())?, parse::typed(effort.into())?);
        Ok(JudgeModel { provider, name: name.into(), base_url, effort, key_env, key_file })
    }
}

/// The judge at a hub's gates, as the console sets it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostedJudge {
    pub(crate) mode: Mode,
    model: Option<String>,
    base_url: Option<String>,
    effort: Option<String>,
    key_env: Option<String>,
    pub(crate) timeout_s: u64,
}

impl Default for HostedJudge {
    fn default() -> Self {
        let (model, base_url, effort, key_env) = Default::default();
        Self { mode: Mode::Off, model, base_url, effort, key_env, timeout_s: TIMEOUT_SECONDS }
    }
}

impl HostedJudge {
    /// Checks it, and gives its model.
    pub(crate) fn check(&self) -> Result<Option<JudgeModel>> {
        let Self { model, base_url, effort, key_env, timeout_s, .. } = self.clone();
        require!((1..=30).contains(&timeout_s), InvalidParams, "`timeout_s` is from 1 to 30");
        for text in [&model, &base_url, &key_env].into_iter().flatten() {
            parse::free_text("judge's setting", text, 512)?;
        }
        model
            .map(|id| ModelFields { id, base_url, effort, key_env, key_file: None }.check())
            .transpose()
    }
}
