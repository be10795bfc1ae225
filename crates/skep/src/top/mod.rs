//! `skep top`: every live agent and run on one screen.
//!
//! It reads again only when the broker, the store or a supervisor says that something has changed.

mod keys;
mod rows;
mod screen;

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::OptionFuture;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste};
use ratatui::crossterm::execute;
use skep_access::RelaySession;
use skep_access::supervised::{Changes, Feed, Subject, SupervisedAgent};
use skep_engine::{Happening, Runs};
use skep_home::usage;
use skep_protocol::scp::methods::{Filter, SendMessage, Watch};
use skep_store::Topic;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use self::keys::Order;
use self::rows::{Asked, Sources};
use self::screen::Screen;

/// Changes that come within this time are read together.
const GATHERING: Duration = Duration::from_millis(100);
/// The ages on the screen move on so often.
const CLOCK: Duration = Duration::from_secs(1);

/// Pokes at each of the broker's events, for as long as the process lives.
fn watch_relay(poke: &watch::Sender<()>) {
    let follow = || -> Result<()> {
        let mut relay = RelaySession::new(None)?;
        relay.stays = true;
        relay.call(Watch(Filter::without_activity()))?;
        loop {
            poke.send_replace(());
            relay.client()?.notification()?;
        }
    };
    while follow().is_err() {
        std::thread::sleep(CLOCK);
    }
}

/// The transcript of the chosen row, as it comes.
struct Reading {
    subject: Subject,
    pages: mpsc::Receiver<Result<Vec<Happening>>>,
    _task: AbortOnDropHandle<()>,
}

impl Reading {
    fn start(runs: Runs, subject: Subject) -> Self {
        let ((sender, pages), own) = (mpsc::channel(1), subject.clone());
        let task = tokio::spawn(async move {
            let read = async {
                let mut feed = Feed::open(&runs, &own).await?;
                while sender.send(Ok(feed.next().await?)).await.is_ok() {}
                Ok(())
            };
            if let Err(why) = read.await {
                let _ = sender.send(Err(why)).await;
            }
        });
        Self { subject, pages, _task: AbortOnDropHandle::new(task) }
    }
}

pub(crate) async fn show() -> Result<()> {
    skep_access::require_person("`skep top`")?;
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        usage("`skep top` takes a terminal; `skep list` prints the same agents")
    );
    let shown = follow(&mut take_terminal()?).await;
    release_terminal();
    shown
}

/// Pasted text comes whole, so that none of it is taken for keys.
fn take_terminal() -> io::Result<DefaultTerminal> {
    execute!(io::stdout(), EnableBracketedPaste)?;
    ratatui::try_init()
}

fn release_terminal() {
    // A terminal that has been closed needs no restoring.
    let _ = ratatui::try_restore().and_then(|()| execute!(io::stdout(), DisableBracketedPaste));
}

async fn follow(terminal: &mut DefaultTerminal) -> Result<()> {
    let (poke, mut pokes) = watch::channel(());
    let (mut sources, mut agents) = (Sources::new(poke.clone())?, Changes::of(None)?);
    let mut questions = sources.runs.store().watch(Topic::Questions);
    std::thread::spawn(move || watch_relay(&poke));
    // It only says when there are keys. No thread reads them, so an attached harness gets all of its own.
    let keyboard =
        pipe::Receiver::from_owned_fd_unchecked(io::stdin().as_fd().try_clone_to_owned()?)?;
    let (mut resized, mut terminated) =
        (signal(SignalKind::window_change())?, signal(SignalKind::terminate())?);
    let (mut screen, mut reading, mut shows_all, mut due) =
        (Screen::default(), None::<Reading>, false, Some(Instant::now()));
    loop {
        if due.take_if(|due| *due <= Instant::now()).is_some() {
            match sources.rows(shows_all).await {
                Ok(rows) => (screen.rows, screen.folded) = rows,
                Err(why) => screen.notice = Some(format!("This may be out of date: {why:#}")),
            }
            screen.chosen = screen.row().or(screen.rows.first()).map(|row| row.key.clone());
        }
        let subject = screen.row().and_then(|row| row.subject.clone());
        if subject.as_ref() != reading.as_ref().map(|reading| &reading.subject) {
            screen.transcript.clear();
            reading = subject.map(|subject| Reading::start(sources.runs.clone(), subject));
        }
        terminal.draw(|frame| screen.draw(frame))?;
        let mut has_changed = false;
        tokio::select! {
            ready = keyboard.readable() => {
                ready?;
                let _ = keyboard.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
                // After an attach no hangup ends this process, and a poll of a closed terminal never returns.
                while io::stdin().is_terminal() && event::poll(Duration::ZERO)? {
                    match screen.take(event::read()?) {
                        None => {}
                        Some(Order::Quit) => return Ok(()),
                        Some(Order::ToggleFold) => (shows_all, has_changed) = (!shows_all, true),
                        Some(order) => {
                            let outcome = carry_out(order, &mut sources, terminal).await;
                            screen.notice = Some(outcome.unwrap_or_else(|why| format!("{why:#}")));
                            has_changed = true;
                        }
                    }
                }
                ensure!(io::stdin().is_terminal(), "its terminal has been closed");
            }
            Some(Some(page)) = OptionFuture::from(reading.as_mut().map(|reading| reading.pages.recv())) => match page {
                Ok(page) => page.iter().for_each(|happening| screen.add(happening)),
                Err(why) => screen.notice = Some(format!("{why:#}")),
            },
            _ = pokes.changed() => has_changed = true,
            () = agents.next() => has_changed = true,
            () = questions.changed() => has_changed = true,
            Some(()) = OptionFuture::from(due.map(sleep_until)) => {}
            () = sleep(CLOCK) => {}
            _ = resized.recv() => {}
            _ = terminated.recv() => return Ok(()),
        }
        due = due.or(has_changed.then(|| Instant::now() + GATHERING));
    }
}

/// Returns what to tell the person.
async fn carry_out(
    order: Order,
    sources: &mut Sources,
    terminal: &mut DefaultTerminal,
) -> Result<String> {
    Ok(match order {
        Order::Quit | Order::ToggleFold => String::new(),
        Order::Answer(asked, answer) => {
            let (verdict, by) = (
                if answer.approved { "Approved." } else { "Rejected." },
                skep_access::signature()?,
            );
            match asked {
                Asked::Worker(question) => SupervisedAgent::named(&question.worker)?
                    .answer(&question.id, answer, by)
                    .map(|()| verdict.into())?,
                Asked::Run(run, question) => {
                    sources.runs.answer(&run, &question, answer, Some(by)).await?;
                    format!(
                        "{verdict} {}",
                        crate::commands::what_follows(&sources.runs, &run).await?
                    )
                }
            }
        }
        Order::Steer { to, text } => {
            skep_harness::tools::describe(&sources.relay.call(SendMessage::new(to, text))?, false)
        }
        Order::End(name) => skep_supervisor::end(&mut sources.relay, &name)?.1,
        Order::Cancel(run) => {
            sources.runs.cancel(&run).await?;
            match sources.runs.store().run(&run).await?.owner {
                Some(_) => format!("{run} is being cancelled."),
                None => format!(
                    "{run} is cancelled when it is next taken up, as by `skep runs resume {run}`."
                ),
            }
        }
        Order::Attach(name) => {
            let agent = SupervisedAgent::named(&name)?;
            agent.known()?;
            release_terminal();
            let attached = skep_supervisor::attach(&agent, &mut sources.relay).await;
            *terminal = take_terminal()?;
            attached.map(|_| format!("You have left {name}."))?
        }
    })
}
