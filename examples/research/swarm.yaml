name: research
description: Weighs up a battery technology from papers, our own tests, patents and the market.

inputs:
  topic: { type: string, default: solid-state electrolytes for lithium cells }

agents:
  literature:
    description: Published papers on batteries.
    mcp: { command: [python3, literature.py] }
  loader:
    description: Builds the lab's database from its table.
    command: [python3, load_lab.py]
  lab:
    description: Our own test results.
    private: true
    sql:
      url: sqlite:lab.db
      queries:
        results: >
          select technique, count(*) as cells, round(avg(cycles)) as cycles
          from tests group by technique order by cycles desc
  patents:
    description: A patent office's search.
    external: true
    http:
      base_url: ${{ env.PATENTS_URL | default('http://127.0.0.1:8642') }}
      rate: 10/s
      operations:
        search: { path: /patents, description: Finds patents by the words in `q`. }
  market:
    description: Forecasts of demand.
    command: [python3, market.py]
  writer:
    description: Puts the findings together, and says what is missing.
    command: [python3, report.py]

steps:
  earlier:
    agent: memory.search
    args: { query: "${{ inputs.topic }}", tags: [findings], limit: 2 }
  papers:
    agent: literature.search
    args: { topic: "${{ inputs.topic }}" }
  load:
    agent: loader
  tests:
    agent: lab.results
    needs: [load]
  demand:
    agent: market
  filings:
    agent: patents.search
    for_each: ${{ steps.papers.techniques }}
    args: { q: "${{ item }}" }
    retry: 1
    optional: true
  report:
    agent: writer
    args:
      topic: ${{ inputs.topic }}
      papers: ${{ steps.papers }}
      tests: ${{ steps.tests }}
      demand: ${{ steps.demand }}
      filings: ${{ steps.filings }}
      patent_error: ${{ errors.filings }}
      earlier: ${{ steps.earlier.entries }}
  learn:
    agent: memory.remember
    when: ${{ errors.filings is none and steps.report.lesson is not none }}
    args:
      text: ${{ steps.report.lesson }}
      key: findings/${{ inputs.topic }}
      tags: [findings]

result: ${{ steps.report.text }}
