//! Replays a stored run from its journal.

use serde_json::Value;
use skep_store::{RunFilter, RunId, Status};

use crate::journal::{FORMAT, Line, Record};
use crate::scheduler::Event;
use crate::{Error, Redactor, Run, Runs};

/// A stored run that is read as its journal grows.
pub struct RunReader {
    pub run: Run,
    /// How many records it has taken in.
    pub(crate) read: u64,
}

impl Runs {
    /// The run as it stands, to be looked at.
    pub async fn load(&self, id: &RunId) -> Result<Run, Error> {
        let orphaned = self.store().run(id).await?.status == Status::Interrupted;
        let mut run = self.read(id, |_, _| {}).await?.run;
        if orphaned && run.status() == Status::Running {
            // A process that is killed does not get to say so.
            run.handle(Event::Interrupted, run.clock.last);
        }
        Ok(run)
    }

    /// Replays a run. `visit` sees each line, and the run just after it.
    pub async fn read(
        &self,
        id: &RunId,
        mut visit: impl FnMut(&Run, &Line),
    ) -> Result<RunReader, Error> {
        let page = self.store().journal(id, 0).await?;
        let (run, line) = self.restore(id, &page)?;
        visit(&run, &line);
        let mut reader = RunReader { run, read: 1 };
        reader.take_page(&page[1..], &mut visit)?;
        self.catch_up(&mut reader, visit).await?;
        Ok(reader)
    }

    /// Reads what has been committed since.
    pub async fn catch_up(
        &self,
        reader: &mut RunReader,
        mut visit: impl FnMut(&Run, &Line),
    ) -> Result<(), Error> {
        loop {
            let page = self.store().journal(reader.run.id(), reader.read).await?;
            if page.is_empty() {
                return Ok(());
            }
            reader.take_page(&page, &mut visit)?;
        }
    }

    /// What masks the views of a shared space whose swarm is not at hand: the file of its newest run.
    pub async fn redactor_of(&self, space: &str) -> Result<Redactor, Error> {
        let newest = RunFilter { swarms: vec![space.to_owned()], limit: 1, ..RunFilter::default() };
        let Some(info) = self.store().runs(newest).await?.pop() else {
            return Ok(Redactor::default());
        };
        let first = self.store().journal(&info.id, 0).await?;
        Ok(Redactor::new(self.restore(&info.id, &first)?.0.bundle()))
    }

    /// The run as it began, and its first line, from the first page of its journal.
    fn restore(&self, id: &RunId, page: &[String]) -> Result<(Run, Line), Error> {
        let first = page.first().ok_or_else(|| Error::unreadable(id, "its journal is empty"))?;
        let json: Value = serde_json::from_str(first).map_err(|why| Error::unreadable(id, why))?;
        // The format is looked at first, because the rest of a newer record may not parse.
        if let Some(found) = json[1]["begun"]["format"].as_u64()
            && found > FORMAT.into()
        {
            return Err(Error::Newer { run: id.clone(), found });
        }
        let line = serde_json::from_value(json).map_err(|why| Error::unreadable(id, why))?;
        let Line(at, Record::Begun(opening)) = &line else {
            return Err(Error::unreadable(id, "its journal has no beginning"));
        };
        let bundle = self.bundles.get(&opening.source).map_err(|why| Error::unreadable(id, why))?;
        Ok((Run::restore(id.clone(), bundle, opening.clone(), *at), line))
    }
}

impl RunReader {
    /// Takes in the journal's next line.
    pub(crate) fn take(&mut self, line: &Line) -> Result<(), Error> {
        self.run.replay(line).map_err(|why| Error::unreadable(self.run.id(), why))?;
        self.read += 1;
        Ok(())
    }

    fn take_page(
        &mut self,
        page: &[String],
        mut visit: impl FnMut(&Run, &Line),
    ) -> Result<(), Error> {
        for text in page {
            let line =
                serde_json::from_str(text).map_err(|why| Error::unreadable(self.run.id(), why))?;
            self.take(&line)?;
            visit(&self.run, &line);
        }
        Ok(())
    }
}
