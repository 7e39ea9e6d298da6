# pre-commit installs retain for these by itself, from pyproject.toml.
- id: retain-lint
  name: retain lint
  description: Check retention policies for mistakes.
  entry: retain lint
  language: python
  files: (^|/)(policies/.*|policy|retain)\.kdl$

- id: retain-fmt
  name: retain fmt
  description: Format retention policies and their tests.
  entry: retain fmt
  language: python
  files: (^|/)(policies/.*|policy|retain)\.kdl$

- id: retain-test
  name: retain test
  description: Run the tests of retention policies.
  entry: retain test
  args: [policies]
  language: python
  files: (^|/)policies/
  pass_filenames: false
