# A first swarm. Run it with `skep run .`, and try `--input 'texts=["your own words"]'`.
# A step starts as soon as the values that it reads exist, so there are no edges to draw.

inputs:
  texts:
    type: array
    items: { type: string }
    default:
      - A skep is the basket that houses a swarm.
      - Plan once, and let the steps react.

agents:
  count:
    description: Counts the words in `text`. The result is a number.
    command: [python3, count.py]
    input_schema:
      type: object
      properties: { text: { type: string } }
      required: [text]

steps:
  counts:
    agent: count
    for_each: ${{ inputs.texts }} # one task for each text, side by side
    args:
      text: ${{ item }}
    retry: 2
  total:
    value: ${{ steps.counts | sum }}

result:
  words: ${{ steps.counts }}
  total: ${{ steps.total }}
