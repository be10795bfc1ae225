//! What each of the relay's commands is given.

use anyhow::Result;
use serde::Serialize;
use skep_access::RelaySession;
use skep_protocol::scp::methods::Method;

use crate::exit::Exit;
use crate::print;

/// A command's session on the relay, and the form in which the command prints.
pub(crate) struct Invocation {
    session: RelaySession,
    pub(super) json: bool,
}

impl std::ops::Deref for Invocation {
    type Target = RelaySession;

    fn deref(&self) -> &Self::Target {
        &self.session
    }
}

impl std::ops::DerefMut for Invocation {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.session
    }
}

impl Invocation {
    pub(super) fn new(handle: Option<String>, json: bool) -> Result<Self> {
        let mut session = RelaySession::new(handle)?;
        if !json {
            session.on_join = Some(|made| print::note(format_args!("{made} is new on the relay.")));
        }
        Ok(Self { session, json })
    }

    /// Prints a result: as JSON under `--json`, and else in the words that `describe` gives.
    pub(super) fn tell<T: Serialize>(
        &self,
        result: T,
        describe: impl FnOnce(T) -> Result<()>,
    ) -> Result<Exit> {
        if self.json { print::json(&result) } else { describe(result) }?;
        Ok(Exit::Success)
    }

    /// Calls a method, and prints its result.
    pub(super) fn show<M: Method>(
        &mut self,
        method: M,
        describe: impl FnOnce(M::Result) -> Result<()>,
    ) -> Result<Exit> {
        let result = self.call(method)?;
        self.tell(result, describe)
    }
}
