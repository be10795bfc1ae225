name: stored
inputs:
  pause: { type: boolean, default: false }
agents:
  echo: { command: [cat] }
  down: { command: ["false"] }
steps:
  each: { agent: echo, for_each: [1, zwölf], args: "${{ item }}", save: "shared:last", cache: 1h }
  large: { value: "${{ 'x' * 3000 }}" }
  spare: { agent: down, needs: [each], retry: 1, fallback: [{ value: 0 }] }
  sure: { ask: Go on?, when: "${{ inputs.pause }}", needs: [spare] }
result: { note: "${{ steps.sure.note | default(none) }}", length: "${{ steps.large | length }}" }
