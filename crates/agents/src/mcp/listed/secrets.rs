//! Which of a listed server's settings are secrets, going by their names.

use percent_encoding::percent_decode_str;
use url::Url;

use super::ListedServer;

/// The value of a variable or a header is a secret if its name has one of these.
const SECRET_WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL"];

/// A flag's value, or one of less than [`SHORT_BYTES`], is a secret if its name ends with one of these.
const SECRET_ENDINGS: [&str; 9] = [
    "APIKEY",
    "ACCESSKEY",
    "SECRETKEY",
    "TOKEN",
    "SECRET",
    "PASS",
    "PASSWORD",
    "PASSWD",
    "AUTHORIZATION",
];
const SHORT_BYTES: usize = 8;

impl ListedServer {
    /// The keys among its variables, headers and flags, and within any address.
    pub(super) fn secrets(self) -> Vec<String> {
        let mut named = Vec::from_iter(self.env.into_iter().chain(self.headers));
        for (at, arg) in self.args.iter().enumerate() {
            let next = self.args.get(at + 1).filter(|_| arg.starts_with('-'));
            let pair = arg.split_once('=').or(next.map(|next| (&**arg, &**next)));
            named.extend(pair.map(|(flag, value)| (flag.to_owned(), value.to_owned())));
        }
        let mut secrets = Vec::from_iter(self.oauth.client_secret);
        let words = named.iter().map(|(_, value)| value).chain(&self.args).chain(&self.url);
        for url in Vec::from_iter(words.filter_map(|word| Url::parse(word).ok())) {
            if let Some(password) = url.password() {
                // On its own, a password such as `postgres` would be masked in ordinary words.
                secrets.push(format!("{}:{password}", url.username()));
                if password.len() >= SHORT_BYTES && password != url.username() {
                    secrets.push(percent_decode_str(password).decode_utf8_lossy().into_owned());
                }
            }
            named.extend(url.query_pairs().into_owned());
        }
        for (_, value) in named.into_iter().filter(|(name, value)| is_secret(name, value)) {
            // The word after `Bearer` is one too.
            secrets.extend([value.rsplit(' ').next().unwrap_or_default().to_owned(), value]);
        }
        secrets
    }
}

/// A short value may be a setting, as of MAX_TOKENS or PROJECT_KEY, which would then be masked in
/// every result. It is a secret only if its name ends with what it is.
pub(super) fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_uppercase();
    let is_switch = ["true", "false", "none"].contains(&&*value.to_lowercase());
    if value.starts_with("--") || is_switch {
        false
    } else if value.len() < SHORT_BYTES || name.starts_with('-') {
        SECRET_ENDINGS.iter().any(|word| name.replace(['-', '_'], "").ends_with(word))
    } else {
        SECRET_WORDS.iter().any(|word| name.contains(word))
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_are_found_wherever_they_stand_and_settings_are_not() {
        let listed = ListedServer::deserialize(json!({
            "args": ["--api-key", "flag1", "--token=flag2", "--key-file", "keys/first.pem", "--no-token", "--verbose"],
            "env": {
                "DB_PASSWORD": "hunter2", "DATABASE_URL": "postgres://me:p%40ssword@db/shop",
                "MAX_TOKENS": "4096", "AUTH_MODE": "basic", "USE_TOKEN": "true", "PROJECT_KEY": "SHOP",
            },
            "url": "https://example.com/mcp?apiKey=query&page=1234",
        }));
        let mut secrets = listed.unwrap().secrets();
        secrets.sort();
        secrets.dedup();
        assert_eq!(secrets, ["flag1", "flag2", "hunter2", "me:p%40ssword", "p@ssword", "query"]);
    }
}
