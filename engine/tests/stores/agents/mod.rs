//! What is particular to each kind of store.

mod claude_code;
mod codex;
mod file_kinds;
mod google_adk;
mod hermes;
mod langgraph;
mod opencode;
mod own_layouts;
mod records;
mod wave;
mod zuno;
mod zuno_files;
