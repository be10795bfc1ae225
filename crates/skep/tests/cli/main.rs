//! The `skep` binary, as its users meet it. The agents are shell commands and Python scripts.

mod bridges;
mod budgets;
mod catalogue;
mod commands;
mod context;
mod examples;
mod goals;
mod harness;
mod kit;
mod lifecycle;
mod mcp;
mod meaning;
mod memory;
mod models;
mod outside;
mod permissions;
mod planner;
mod privacy;
mod processes;
mod programs;
mod providers;
mod questions;
mod relay;
mod sandbox;
mod server;
mod storage;
