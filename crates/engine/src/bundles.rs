//! Keeps the bundles of stored runs compiled, since many runs begin with one file.

use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use skep_agents::lock;
use skep_swarm::{Bundle, Problems, Source};

const MAX_BUNDLES: usize = 64;
/// This bounds their sources together. A compiled bundle is many times as large as its source.
const MAX_SOURCE_BYTES: usize = 2 << 20;

/// The latest to be used is last. A key is a source as JSON text, because two sources count as equal
/// even if their steps stand in another order, and a journal numbers the steps in theirs.
#[derive(Clone, Default)]
pub(crate) struct BundleCache(Arc<Mutex<IndexMap<String, Arc<Bundle>>>>);

impl BundleCache {
    pub(crate) fn get(&self, source: &Arc<Source>) -> Result<Arc<Bundle>, Problems> {
        let key = serde_json::to_string(source).expect("a source has only string keys");
        let known = lock(&self.0).get(&key).cloned();
        let bundle = known.map_or_else(|| Bundle::restore(source.clone()).map(Arc::new), Ok)?;
        let mut kept = lock(&self.0);
        if key.len() <= MAX_SOURCE_BYTES {
            kept.shift_remove(&key);
            kept.insert(key, bundle.clone());
        }
        while kept.len() > MAX_BUNDLES
            || kept.keys().map(String::len).sum::<usize>() > MAX_SOURCE_BYTES
        {
            kept.shift_remove_index(0);
        }
        Ok(bundle)
    }
}
