//! A model call, from the leave to make it to its cost, and a cap that several runs share.

use std::sync::Arc;

use skep_models::{Account, Cost, Reply, Reserve, Tokens};
use skep_protocol::Refusal;
use skep_swarm::file::Dollars;
use tokio::sync::watch;

use crate::{Link, Query};

/// One cap over all the runs of a process.
#[derive(Debug)]
pub struct Purse {
    cap: Dollars,
    account: watch::Sender<Account>,
}

impl Purse {
    pub fn new(cap: Dollars) -> Self {
        Self { cap, account: watch::Sender::default() }
    }

    pub fn spend(&self, cost: Cost) {
        self.account.send_modify(|account| account.spent += cost);
    }

    pub fn spent(&self) -> Cost {
        self.account.borrow().spent
    }

    pub fn is_empty(&self) -> bool {
        self.account.borrow().has_reached(self.cap)
    }

    /// Waits for room. Returns `None` once the cap is reached.
    async fn reserve(&self, most: Cost) -> Option<Reserve> {
        let (mut changes, mut reserve) = (self.account.subscribe(), None);
        loop {
            self.account.send_if_modified(|account| {
                reserve = account.has_room(self.cap).then(|| account.begin_call(most));
                false
            });
            if reserve.is_some() || self.is_empty() {
                return reserve;
            }
            changes.changed().await.ok()?;
        }
    }
}

/// A call that the limits have allowed. It is over when this is dropped.
pub(crate) struct ModelCall<'a> {
    pub(crate) link: &'a Link,
    reserve: Option<Reserve>,
    cost: std::sync::Mutex<Option<Cost>>,
}

impl<'a> ModelCall<'a> {
    /// `most` is what it could cost.
    pub(crate) async fn begin(link: &'a Link, most: Cost) -> Result<Self, Refusal> {
        let reserve = match &link.purse {
            Some(purse) => link.off_the_clock(purse.reserve(most)).await,
            None => None,
        };
        let call = Self { link, reserve, cost: Default::default() };
        link.ask(Query::MayCallModel {
            most,
            is_funded: link.purse.is_none() || reserve.is_some(),
        })
        .await?;
        Ok(call)
    }

    fn count(&self, cost: Cost) {
        *crate::lock(&self.cost).get_or_insert_default() += cost;
        if let Some(purse) = &self.link.purse {
            purse.spend(cost);
        }
    }

    pub(crate) async fn spent(&self, tokens: Tokens, cost: Option<Cost>) -> Result<(), Refusal> {
        self.count(cost.unwrap_or_default());
        self.link.ask(Query::Spent { tokens, cost }).await.map(drop)
    }

    pub(crate) async fn replied(self, reply: Arc<Reply>) -> Result<(), Refusal> {
        self.count(reply.cost);
        self.link.ask(Query::Replied(reply)).await.map(drop)
    }
}

impl Drop for ModelCall<'_> {
    fn drop(&mut self) {
        if let Some((purse, reserve)) = self.link.purse.as_ref().zip(self.reserve) {
            purse
                .account
                .send_modify(|account| account.end_call(reserve, *crate::lock(&self.cost)));
        }
    }
}
