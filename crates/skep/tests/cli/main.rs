//! The `skep` binary, as its users meet it. The agents are shell commands and Python scripts.

mod bridges;
mod commands;
mod context;
mod examples;
mod goals;
mod harness;
mod kit;
mod lifecycle;
mod mcp;
mod models;
mod outside;
mod planner;
mod processes;
mod programs;
mod providers;
mod questions;
mod relay;
mod sandbox;
mod server;
mod storage;
