-- What retain's role needs in an application's database. See docs/postgres.md.
--
-- Create the role first, with LOGIN and a password, and run this as a superuser, or as the owner of the database and of
-- the tables:
--
--     psql "$ADMIN_URL" -v role=retain -v schema=public -v tables='agent_sessions, agent_messages' -f postgres-grants.sql
--
-- Each kind's tables:
--
--     langgraph        checkpoints, checkpoint_writes, checkpoint_blobs
--     google-adk       sessions, events, user_states
--     openai-agents    agent_sessions, agent_messages

\set ON_ERROR_STOP on
BEGIN;
SET LOCAL search_path = :"schema";

GRANT CONNECT ON DATABASE :"DBNAME" TO :"role";
GRANT USAGE ON SCHEMA :"schema" TO :"role";

-- INSERT is for a restore, and UPDATE for locking a session's row.
GRANT SELECT, INSERT, UPDATE, DELETE ON :tables TO :"role";

-- Holds, receipts, backups and the trash are here.
CREATE SCHEMA IF NOT EXISTS retain;
GRANT USAGE, CREATE ON SCHEMA retain TO :"role";

COMMIT;
