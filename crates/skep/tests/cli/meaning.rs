//! Search by meaning: with a provider's embeddings, and with the real local model.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::kit::{Project, assert_has};
use crate::server::{Answer, Server, embeds};

/// It knows that cats are pets. With `is_swapped`, it is another model behind the same name.
fn provider(is_swapped: Arc<AtomicBool>) -> Server {
    Server::new(move |_, request| {
        embeds(request, |text| {
            let is_pet = text.contains("cat") || text.contains("pet");
            if is_pet != is_swapped.load(Ordering::Relaxed) {
                vec![3.0, 0.0]
            } else {
                vec![0.0, 3.0]
            }
        })
    })
}

fn best(project: &Project, query: &str) -> String {
    project.column(&["memory", "search", "--limit", "1", query], "text").concat()
}

#[test]
fn a_change_of_model_is_noticed_and_each_text_is_embedded_once_for_each() {
    let is_swapped = Arc::<AtomicBool>::default();
    let (server, project) = (provider(is_swapped.clone()), Project::empty());
    for text in ["My cat sleeps", "Taxes are due"] {
        project.skep(&["memory", "add", text]).expect(0);
    }
    assert_eq!(best(&project, "pet"), "");
    project.skep(&["memory", "embeddings", "openai/e", "--base-url", &server.url]).expect(0);
    for times in [1, 2] {
        assert_eq!([best(&project, "pet"), best(&project, "pet")], ["My cat sleeps"; 2]);
        assert_eq!(server.heard().matches("My cat sleeps").count(), times);
        is_swapped.store(true, Ordering::Relaxed);
    }
}

#[test]
fn an_external_model_embeds_nothing_private() {
    let server = provider(Arc::default());
    let project = Project::new(&format!(
        "
embeddings: {{ provider: ollama, name: e, base_url: '{}', external: true }}
agents: {{ lab: {{ command: [echo, '\"secret yield\"'], private: true }} }}
steps:
  figure: {{ agent: lab }}
  keep: {{ agent: memory.remember, args: {{ text: '${{{{ steps.figure }}}}' }} }}
  again: {{ agent: memory.search, needs: [keep], args: {{ query: '${{{{ steps.figure }}}}' }} }}
result: ${{{{ steps.again.entries[0].text }}}}",
        server.url
    ));
    project.skep(&["memory", "add", "My cat sleeps"]).expect(0);
    assert_eq!(project.run(&[], 0)["result"], "secret yield");
    assert_eq!([best(&project, "yield"), best(&project, "pet")], ["secret yield", "My cat sleeps"]);
    assert!(!server.heard().contains("secret"));
}

#[test]
fn a_model_that_does_not_work_is_not_set_and_loses_no_entry() {
    let server = Server::new(|_, _| Answer::Status(404));
    let project = Project::new(&format!(
        "embeddings: {{ provider: openai, name: e, base_url: '{}' }}",
        server.url
    ));
    let refused = project.skep(&["memory", "embeddings", "local", "--folder", "absent"]).expect(1);
    assert_has(refused.stderr, &["absent", "config.json"]);
    assert_has(project.skep(&["memory", "embeddings"]).stdout, &["words alone"]);
    assert_has(
        project.skep(&["memory", "add", "A note"]).expect(0).stderr,
        &["not embedded yet", "404"],
    );
    assert_eq!(project.column(&["memory", "list"], "text"), ["A note"]);
}

#[test]
#[ignore = "fetches the model: .ci/run runs it"]
fn minilm_finds_entries_and_tools_that_share_no_word_with_the_query() {
    let passed = ["SSL_CERT_FILE", "SSL_CERT_DIR", "HF_ENDPOINT", "HTTPS_PROXY", "https_proxy"];
    let project = Project::new(
        "
agents:
  forecast: { description: Tells whether it will rain., command: [cat] }
  ledger: { description: Lists unpaid invoices., command: [cat] }",
    );
    let project = passed.iter().fold(project, |project, name| match std::env::var(name) {
        Ok(value) => project.with(name, &value),
        Err(_) => project,
    });
    project.skep(&["memory", "embeddings", "local"]).expect(0);
    // From here on, the hub is out of reach.
    let project = project.with("HF_ENDPOINT", "not a hub");
    for text in
        ["The puppy chewed my slipper", "Quarterly revenue rose", "Our train leaves at noon"]
    {
        project.skep(&["memory", "add", text]).expect(0);
    }
    assert_eq!(best(&project, "dog"), "The puppy chewed my slipper");
    project
        .skep(&["memory", "embeddings", "local", "--folder", "state/models/all-MiniLM-L6-v2"])
        .expect(0);
    assert_eq!(best(&project, "company earnings"), "Quarterly revenue rose");
    assert_eq!(
        project.column(&["agents", "search", "--limit", "1", "do I need an umbrella"], "name"),
        ["forecast"]
    );
}
