# These run the `retain` on PATH.
- id: retain-lint
  name: retain lint
  description: Check retention policies for mistakes.
  entry: retain lint
  language: system
  files: (^|/)(policies/.*|policy|retain)\.kdl$

- id: retain-fmt
  name: retain fmt
  description: Format retention policies and their tests.
  entry: retain fmt
  language: system
  files: (^|/)(policies/.*|policy|retain)\.kdl$

- id: retain-test
  name: retain test
  description: Run the tests of retention policies.
  entry: retain test
  args: [policies]
  language: system
  files: (^|/)policies/
  pass_filenames: false
