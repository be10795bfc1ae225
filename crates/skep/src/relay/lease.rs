//! `skep lease`.

use anyhow::Result;
use serde_json::json;
use skep_access::LeaseOrder;
use skep_workspace::Lease;

use super::{Act, Invocation, say};
use crate::exit::Exit;

impl Act for LeaseOrder {
    fn act(self, relay: &mut Invocation) -> Result<Exit> {
        let (leases, words) = self.apply(relay, &std::env::current_dir()?)?;
        let brief = |lease: &Lease| json!({ "glob": lease.glob, "holder": lease.holder.address, "until": lease.until });
        relay.tell(json!({ "leases": Vec::from_iter(leases.iter().map(brief)) }), |_| say(words))
    }
}
