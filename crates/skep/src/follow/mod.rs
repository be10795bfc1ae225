//! Drives a run in the foreground: its progress, its questions, signals, and its outcome.

mod live;
mod outcome;
mod presence;
mod prompt;

use std::cell::LazyCell;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use skep_agents::Host;
use skep_engine::journal::Line;
use skep_engine::view::News;
use skep_engine::{Observer, Run, Runs, Session};
use skep_protocol::text;
use skep_server::Telemetry;
use skep_store::Status;
use tokio_util::sync::CancellationToken;

use self::live::Live;
pub(crate) use self::outcome::{headline, questions, tell};
use self::presence::Presence;
use self::prompt::Prompt;
use crate::signals::Signals;
use crate::style::{self, FAINT, HEED};
use crate::{home, print, relay};

/// How often the live view is redrawn, and the terminal is read.
const REFRESH_PERIOD: Duration = Duration::from_millis(100);

// How a run is shown while it goes, and when it is over.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub(crate) struct Manner {
    /// Print the outcome as one JSON object
    #[arg(long)]
    pub(crate) json: bool,
    /// Show no progress
    #[arg(long, short)]
    pub(crate) quiet: bool,
    /// Also show what agents write to standard error
    #[arg(long, short, conflicts_with = "quiet")]
    pub(crate) verbose: bool,
    /// Without a terminal, stay until questions are answered with `skep approve`
    #[arg(long)]
    pub(crate) wait: bool,
}

/// What it takes to drive runs from this process.
pub(crate) struct Runner {
    pub(crate) runs: Runs,
    pub(crate) host: Arc<Host>,
    /// Whether an agent that may be in a sandbox asked for the run.
    pub(crate) is_guarded: bool,
    manner: Manner,
    presence: Presence,
    signals: Signals,
}

impl Runner {
    pub(crate) fn new(manner: Manner) -> Result<Self> {
        let signals = Signals::listen()?;
        let runs = home::runs()?;
        let host = home::host(&runs, manner.verbose)?;
        Ok(Self { runs, host, is_guarded: false, manner, presence: Presence::default(), signals })
    }

    /// Ctrl-C or SIGTERM.
    pub(crate) async fn interrupt(&mut self) {
        self.signals.next().await;
        // Whoever interrupts does not want to wait out an outage of the database.
        self.runs.store().cluster().inspect(|cluster| cluster.give_up());
    }

    /// Drives the run as far as it goes. No process that it started is left.
    pub(crate) async fn follow(&mut self, session: Session) -> Result<Run> {
        let run = self.follow_as(session, self.manner).await?;
        self.presence.end(&run);
        Ok(run)
    }

    /// The same for a run that comes before the one which this process is for.
    pub(crate) async fn follow_as(&mut self, mut session: Session, manner: Manner) -> Result<Run> {
        self.presence.begin(session.run(), &self.host, self.is_guarded)?;
        let mut screen = Screen::new(self.runs.clone(), manner, std::mem::take(&mut self.presence));
        screen.say(format!("{FAINT}run {}{FAINT:#}", session.run().id()));
        loop {
            // The driver may be waiting for the store, and then does not look for its interrupt.
            let interrupted = CancellationToken::new();
            let listen = async {
                self.interrupt().await;
                interrupted.cancel();
                std::future::pending().await
            };
            let driven = tokio::select! {
                biased;
                never = listen => never,
                driven = session.drive(&mut screen, &interrupted) => driven,
            };
            screen.prompt.iter_mut().for_each(Prompt::withdraw);
            screen.clear();
            self.host.close().await;
            let run = driven?;
            // Whoever answered while this process was letting go has been told that it goes on.
            if run.status() != Status::Waiting
                || self.runs.unanswered(&run).await?.len() == run.questions().count()
            {
                self.presence = screen.presence;
                let telemetry = Telemetry::new(&self.host.environment, |line| print::note(line));
                telemetry.record(&self.runs, &run).await;
                telemetry.flush();
                return Ok(run);
            }
            session = self.runs.resume(run.id(), self.host.clone()).await?;
        }
    }
}

/// Standard error, while a run goes.
struct Screen {
    manner: Manner,
    live: Option<Live>,
    prompt: Option<Prompt>,
    presence: Presence,
    /// The lines that came while a person was typing.
    held: Vec<String>,
    is_below_agent: LazyCell<bool>,
}

impl Screen {
    fn new(runs: Runs, manner: Manner, presence: Presence) -> Self {
        let terminal = io::stderr().is_terminal();
        let live = (terminal && !manner.quiet && !manner.verbose).then(Live::new);
        let prompt = (terminal && io::stdin().is_terminal()).then(|| Prompt::new(runs));
        Self {
            manner,
            live,
            prompt,
            presence,
            held: Vec::new(),
            is_below_agent: LazyCell::new(|| relay::is_below_agent().unwrap_or(true)),
        }
    }

    fn say(&mut self, line: String) {
        if !self.manner.quiet {
            self.held.push(line);
        }
    }

    /// Takes the live view off the screen, and prints what was held back.
    fn clear(&mut self) {
        self.live.iter_mut().for_each(Live::clear);
        if !self.held.is_empty() {
            print::note(std::mem::take(&mut self.held).join("\n"));
        }
    }

    fn describe(&self, run: &Run, news: News) -> Option<String> {
        let is_withheld = || run.has_private_data() && *self.is_below_agent;
        let words = |error: &str| {
            if is_withheld() { "(private)".into() } else { text::one_line(error, 300) }
        };
        Some(match news {
            News::Planned { steps } => {
                format!("{FAINT}planned {}{FAINT:#}", style::count(steps as u64, "step"))
            }
            News::Started { .. } if self.live.is_some() => return None,
            News::Started { name } => format!("▸ {name}  started"),
            News::Asked { name, question } if self.prompt.is_none() && self.manner.wait => {
                format!("{HEED}?{HEED:#} {name}  {}", words(&question))
            }
            News::Asked { name, question } if self.prompt.is_none() && run.must_stay() => format!(
                "{HEED}?{HEED:#} {name}  {}\n  A `once` task is running, so skep stays until \
                 `skep approve {}` or `skep reject`.",
                words(&question),
                run.id()
            ),
            News::Asked { .. } => return None,
            News::Stumbled { name, error } => format!("{HEED}!{HEED:#} {name}  {}", words(&error)),
            News::Ended { name, standing, took, error } => {
                let error = error.map(|error| format!("  {}", words(&error))).unwrap_or_default();
                let (mark, took) = (style::mark(standing), style::duration(took));
                format!("{mark} {name}  {FAINT}{standing}, {took}{FAINT:#}{error}")
            }
        })
    }
}

impl Observer for Screen {
    fn observe(&mut self, run: &Run, lines: &[Line]) {
        let mut has_asked = false;
        for news in lines.iter().filter_map(|Line(_, record)| run.news(record)) {
            has_asked |= matches!(news, News::Asked { .. });
            self.describe(run, news).into_iter().for_each(|line| self.say(line));
        }
        // A person who sits at the run is asked there.
        if has_asked && self.prompt.is_none() {
            self.presence.ask(run);
        }
        if self.prompt.as_mut().is_some_and(|prompt| prompt.listen(run)) {
            return;
        }
        let question = self.prompt.as_ref().and_then(|prompt| prompt.next(run));
        if question.is_some() || !self.held.is_empty() {
            self.clear();
        }
        match (question.zip(self.prompt.as_mut()), &mut self.live) {
            (Some((question, prompt)), _) => prompt.ask(&question),
            (None, Some(live)) => live.draw(run),
            (None, None) => {}
        }
    }

    fn refresh_period(&self) -> Option<Duration> {
        (self.live.is_some() || self.prompt.is_some()).then_some(REFRESH_PERIOD)
    }

    fn attends(&self) -> bool {
        self.manner.wait || self.prompt.as_ref().is_some_and(Prompt::is_open)
    }
}
