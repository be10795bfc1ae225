//! Pokes between the processes of one machine. Each that watches the store reads a named pipe in one
//! folder, and whoever commits writes to the pipes that it finds there.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::feed::{Audience, Feed, pokes};
use crate::{Topic, Watch, lock};

/// POSIX has a pipe take this much at once, whole or not at all.
const POKE_BYTES: usize = 512;
/// This line ends the thread that reads a pipe.
const END: &str = "end";

pub(super) struct Pokes {
    pub(super) feed: Arc<Feed>,
    folder: PathBuf,
    /// The stem of this process's pipe. Its extension says which pokes it wants.
    me: String,
    pipe: Mutex<Option<Pipe>>,
}

struct Pipe {
    file: File,
    path: PathBuf,
    audience: Audience,
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        let _ = self.file.write_all(format!("{END}\n").as_bytes());
    }
}

fn extension(audience: Audience) -> &'static str {
    match audience {
        Audience::Owners => "owner",
        Audience::Followers => "follower",
    }
}

impl Pokes {
    pub(super) fn new(folder: PathBuf) -> Self {
        let me = uuid::Uuid::new_v4().simple().to_string();
        Self { feed: Arc::default(), folder, me, pipe: Mutex::default() }
    }

    pub(super) fn watch(&self, topic: Topic) -> Watch {
        if let Err(why) = self.listen(topic.audience()) {
            tracing::debug!("changes by other processes are heard only by polling: {why}");
        }
        self.feed.watch(topic)
    }

    fn listen(&self, audience: Audience) -> io::Result<()> {
        let mut own = lock(&self.pipe);
        if own.as_ref().is_some_and(|pipe| pipe.audience >= audience) {
            return Ok(());
        }
        let pipe = match &mut *own {
            Some(pipe) => pipe,
            None => own.insert(self.open(audience)?),
        };
        // It is named only when it is read, since a pipe that nobody reads is cleared away.
        let path = pipe.path.with_extension(extension(audience));
        fs::rename(&pipe.path, &path)?;
        (pipe.path, pipe.audience) = (path, audience);
        Ok(())
    }

    fn open(&self, audience: Audience) -> io::Result<Pipe> {
        fs::create_dir_all(&self.folder)?;
        let path = self.folder.join(&self.me);
        skep_os::make_pipe(&path)?;
        // Being open for writing too, it never comes to an end by itself.
        let file = File::options().read(true).write(true).open(&path)?;
        let (lines, feed) = (BufReader::new(file.try_clone()?).lines(), self.feed.clone());
        std::thread::Builder::new().name("pokes".into()).spawn(move || {
            for line in lines.map_while(Result::ok).take_while(|line| line != END) {
                feed.hear(&line);
            }
        })?;
        Ok(Pipe { file, path, audience })
    }

    /// Wakes this process's watchers, and pokes the other processes.
    pub(super) fn announce(&self, topics: &[Topic]) {
        for topic in topics {
            self.feed.wake(topic);
        }
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let is_named_for = |audience: &Audience| {
                path.extension().is_some_and(|end| end == extension(*audience))
            };
            let audience = [Audience::Owners, Audience::Followers].into_iter().find(is_named_for);
            if let Some(audience) =
                audience.filter(|_| path.file_stem().is_some_and(|stem| *stem != *self.me))
            {
                let wanted = topics.iter().filter(|topic| topic.audience() <= audience);
                // A process that is stopped or far behind has its backstop.
                let _ = poke(&path, &pokes(wanted, POKE_BYTES));
            }
        }
    }
}

fn poke(path: &Path, pokes: &[String]) -> io::Result<()> {
    if pokes.is_empty() {
        return Ok(());
    }
    match rustix::fs::open(path, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
    {
        // Its process was killed.
        Err(Errno::NXIO) => fs::remove_file(path),
        opened => {
            let mut pipe = File::from(opened?);
            pokes.iter().try_for_each(|poke| pipe.write_all(poke.as_bytes()))
        }
    }
}
