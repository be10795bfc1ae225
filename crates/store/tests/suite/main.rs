//! What every [`Store`](skep_store::Store) must do. Two handles on one place stand for two processes.

/// Makes two tests of each function: one on SQLite, and one on the server of `.ci/postgres`.
macro_rules! on_every_store {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test(crate::kit::Place::folder()).await;
            }
        )*}

        mod postgres_store {$(
            #[tokio::test]
            #[ignore = "needs .ci/postgres"]
            async fn $test() {
                super::$test(crate::kit::Place::database().await).await;
            }
        )*}
    };
}

#[cfg(test)]
mod archive;
#[cfg(test)]
mod cluster;
#[cfg(test)]
mod feed;
#[cfg(test)]
mod kit;
#[cfg(test)]
mod memory;
#[cfg(test)]
mod runs;
#[cfg(test)]
mod service;
#[cfg(test)]
mod spaces;
#[cfg(test)]
mod waits;
