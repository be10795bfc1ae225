//! Swarm files and their expressions, from the outside.

mod expressions;
mod files;
mod fuzz;

use skep_swarm::{Bundle, Problems};

fn load(text: &str) -> Result<Bundle, Problems> {
    Bundle::from_text("swarm.yaml", text)
}
