//! What is particular to each kind of store.

mod claude_code;
mod codex;
mod file_kinds;
mod google_adk;
mod hermes;
mod hermes_trigrams;
mod kilo;
mod langgraph;
mod openai_agents;
mod opencode;
mod own_layouts;
mod records;
mod wave;
mod zuno;
mod zuno_files;
