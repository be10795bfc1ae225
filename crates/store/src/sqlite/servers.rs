//! Who serves which swarm, the runs that wait for them, and the tokens that they accept.

use jiff::Timestamp;
use rusqlite::params;

use super::open::{Attempt, Db, text, time};
use crate::{RunId, Token};

impl Db {
    pub(super) fn orphans(&self, swarm: &str) -> Attempt<Vec<(RunId, Option<String>)>> {
        let query = "SELECT r.*, (SELECT trigger FROM events e JOIN queues q ON q.number = e.queue
                                  WHERE e.run = r.number) AS trigger
                     FROM runs r WHERE r.number IN (
                         SELECT number FROM runs WHERE status IN ('running', 'interrupted') AND +swarm = ?1
                         UNION SELECT number FROM runs WHERE has_news AND swarm = ?1 AND +status = 'waiting')
                     AND (owner ISNULL OR owner IS NOT ?2) ORDER BY r.number";
        let runs = self.all(query, params![swarm, self.owners.me()], |row| {
            Ok((self.info(row)?, row.get("trigger")?))
        })?;
        Ok(runs
            .into_iter()
            .filter(|(run, _)| run.owner.is_none())
            .map(|(run, trigger)| (run.id, trigger))
            .collect())
    }

    fn servers(&self, swarm: &str) -> Attempt<Vec<String>> {
        self.all("SELECT owner FROM servers WHERE swarm = ?1", [swarm], |row| Ok(row.get(0)?))
    }

    pub(super) fn serve(&self, swarm: &str) -> Attempt<()> {
        for dead in
            self.servers(swarm)?.iter().filter(|server| self.owners.pid_if_alive(server).is_none())
        {
            self.execute("DELETE FROM servers WHERE owner = ?1", [dead])?;
        }
        self.execute("INSERT OR IGNORE INTO servers VALUES (?1, ?2)", [swarm, self.owners.enrol()?])
            .map(drop)
    }

    pub(super) fn is_served(&self, swarm: &str) -> Attempt<bool> {
        Ok(self.servers(swarm)?.iter().any(|owner| self.owners.pid_if_alive(owner).is_some()))
    }

    pub(super) fn add_token(&self, token: &Token, hash: &str) -> Attempt<bool> {
        let (roles, expires) =
            (serde_json::to_string(&token.roles)?, token.expires.map(|at| at.as_microsecond()));
        let agents = serde_json::to_string(&token.agents)?;
        let insert = "INSERT OR IGNORE INTO tokens VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        Ok(self.execute(
            insert,
            params![token.name, hash, roles, token.created.as_microsecond(), expires, agents],
        )? == 1)
    }

    pub(super) fn tokens(&self, hash: Option<&str>) -> Attempt<Vec<Token>> {
        let query = match hash {
            Some(_) => "SELECT * FROM tokens WHERE hash = ?1",
            None => "SELECT * FROM tokens WHERE ?1 ISNULL ORDER BY name",
        };
        self.all(query, [hash], |row| {
            Ok(Token {
                name: row.get("name")?,
                roles: serde_json::from_str(text(row, "roles")?)?,
                agents: serde_json::from_str(text(row, "agents")?)?,
                created: time(row, "created")?,
                expires: row
                    .get::<_, Option<i64>>("expires")?
                    .map(Timestamp::from_microsecond)
                    .transpose()?,
            })
        })
    }

    pub(super) fn revoke_token(&self, name: &str) -> Attempt<bool> {
        Ok(self.execute("DELETE FROM tokens WHERE name = ?1", [name])? == 1)
    }
}
