//! What `skep serve` and `skep hub serve` have in common: the socket, and the page in `ui/`.

pub mod page;
mod socket;

pub use socket::Socket;
