# The baseline: the travel example's servers, with a model call before and after every tool call.
name: travel-stepwise

inputs:
  request: { type: string }
  data: { type: string }

models:
  default:
    provider: openai
    name: scripted
    base_url: ${{ env.TRAVEL_MODEL_URL }}

agents:
  transport:
    mcp: { command: [python3, ../../examples/travel/transport.py] }
  hotels:
    mcp: { command: [python3, ../../examples/travel/hotels.py] }
  restaurants:
    mcp: { command: [python3, ../../examples/travel/restaurants.py] }
  attractions:
    mcp: { command: [python3, ../../examples/travel/attractions.py] }
  itinerary:
    mcp: { command: [python3, ../../examples/travel/itinerary.py] }
  orchestrator:
    model: default
    instructions: Run the four searches, pass their results to the solver, and reply with its JSON.
    tools: [transport, hotels, restaurants, attractions, itinerary]

steps:
  plan:
    agent: orchestrator
    task: ${{ inputs.request }}
    args:
      data: ${{ inputs.data }}

result: ${{ steps.plan }}
