//! Tables, triggers and layouts unlike those of any agent.
