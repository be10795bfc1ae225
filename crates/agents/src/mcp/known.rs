//! Each server's last list of tools, so that the server starts only when it is called.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use skep_protocol::{Failure, value};
use skep_swarm::Server;

use super::listed::ListedServer;
use crate::Offer;
use crate::performer::Declaration;

/// The cache's space. No swarm has this name.
const SPACE: &str = "";
/// A server that was never called in this time is asked again.
const SHELF_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Names a server's list. The name changes with the server's command or address, and with each file that its command names.
fn name(server: &Server, declaration: Declaration<'_>) -> Result<String, Failure> {
    let Declaration { agent, folder, .. } = declaration;
    let render = |template| declaration.render(template);
    let mut words: Vec<String> = match server {
        Server::Stdio { argv } => argv.iter().map(render).collect::<Result<_, _>>()?,
        Server::Http { url, .. } => vec![render(url)?],
        Server::Listed { file, name } => {
            let ListedServer { command, args, url, env, cwd, rules, .. } =
                ListedServer::read(file, name, declaration)?;
            let scripts =
                Vec::from_iter(args.iter().map(|arg| cwd.join(arg).display().to_string()));
            let words = command.into_iter().chain(scripts).chain(url).chain(env.into_values());
            words.chain([value::digest(rules)]).collect()
        }
    };
    words.extend(agent.env.values().filter_map(|template| render(template).ok()));
    let changed = |word: &String| -> Option<SystemTime> {
        folder.join(word).metadata().ok().filter(|file| file.is_file())?.modified().ok()
    };
    let files = Vec::from_iter(words.iter().map(|word| format!("{:?}", changed(word))));
    Ok(format!("tools/{}", value::digest((&agent.name, folder.to_string_lossy(), words, files))))
}

pub(super) async fn recall(
    server: &Server,
    declaration: Declaration<'_>,
) -> Result<Option<Arc<[Offer]>>, Failure> {
    let kept = declaration.store().recall(SPACE, &name(server, declaration)?).await?;
    let kept = kept
        .filter(|kept| Timestamp::now() < kept.at + SHELF_LIFE && !declaration.roster.asks_afresh);
    Ok(kept.and_then(|kept| Vec::<Offer>::deserialize(&*kept.value).ok()).map(Into::into))
}

/// Keeps a server's list, unless that is known already.
pub(super) async fn keep(
    server: &Server,
    declaration: Declaration<'_>,
    tools: &[Offer],
) -> Result<(), Failure> {
    if recall(server, declaration).await?.is_some_and(|known| *known == *tools) {
        return Ok(());
    }
    let mut tools: Arc<Value> = value::json(tools).into();
    declaration.mask.data(&mut tools);
    Ok(declaration.store().keep(SPACE, &name(server, declaration)?, tools, None).await?)
}
