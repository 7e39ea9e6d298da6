<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="retain">
{%- for (policy, cases) in cases() %}
  <testsuite name="{{ self::plain(policy) }}" tests="{{ cases.len() }}" failures="{{ self::failed(cases) }}">
  {%- for case in cases %}
    <testcase classname="{{ self::plain(policy) }}" name="{{ self::plain(case.name) }}">
    {%- if let Some(first) = case.failures.first() %}
      <failure message="{{ self::plain(first.lines().next().unwrap_or_default()) }}">
      {%- for failure in case.failures %}{% for line in failure.lines() %}{{ self::plain(line) }}{{ "\n" }}{% endfor %}{% endfor -%}
      </failure>
    {% endif -%}
    </testcase>
  {%- endfor %}
  </testsuite>
{%- endfor %}
</testsuites>

