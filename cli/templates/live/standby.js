// The page that stands in for the plan: it waits for a run to end, or for the policy to be corrected.
"use strict";
on("click", "#retry", () => location.reload());
if (byId("progress")) showProgress((progress) => !progress?.running).then(() => startAfresh());
