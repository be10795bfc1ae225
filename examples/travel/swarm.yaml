# Plan a round trip. Four MCP servers search side by side, and a solver puts their finds together.
# With a `request`, a model reads it first and sums up last. Without one, no model is needed.
name: travel

inputs:
  request:
    description: The trip in words. It replaces every input below but `data`.
    type: [string, "null"]
    default: null
  origin: { type: string, default: Seattle }
  destination: { type: string, default: Oregon, description: A city or a state. }
  start: { type: string, default: "2027-05-14" }
  days: { type: integer, minimum: 2, maximum: 14, default: 5 }
  cities: { type: integer, minimum: 1, default: 2, description: How many cities to visit. }
  people: { type: integer, minimum: 1, default: 2 }
  budget:
    description: Dollars for the whole party.
    type: [number, "null"]
    minimum: 0
    default: 1500
  cuisines: { type: array, items: { type: string }, maxItems: 6, default: [Italian, Mexican] }
  room_type:
    type: string
    enum: [any, entire room, private room, shared room, not shared room]
    default: any
  allow:
    description: What the hotels must allow.
    type: array
    items: { enum: [pets, smoking, parties, visitors, children under 10] }
    default: []
  avoid:
    description: Transport not to use.
    type: array
    items: { enum: [flight, self-driving, taxi] }
    default: []
  data:
    description: The folder of tables. A relative path starts at this file.
    type: string
    default: data

models:
  default:
    provider: openai
    name: ${{ env.TRAVEL_MODEL | default('local') }}
    base_url: ${{ env.TRAVEL_MODEL_URL | default('http://127.0.0.1:8080/v1') }}

agents:
  reader:
    description: Turns a travel request into fields.
    model: default
    instructions: |
      Turn the travel request into JSON. `destination` is a city or a state, `cities` is how many
      cities to visit, `allow` is what hotels must allow, and `avoid` is transport not to use.
      Leave a list empty unless the request asks for something in it.

      Request: Plan a 3-day trip for one person from Boston to Miami, June 2nd to June 4th, 2026, with a budget of $900.
      {"origin": "Boston", "destination": "Miami", "start": "2026-06-02", "days": 3, "cities": 1, "people": 1, "budget": 900, "cuisines": [], "room_type": "any", "allow": [], "avoid": []}

      Request: Four of us leave Chicago on October 9th, 2026 for 7 days, to see 3 cities in Georgia on $5,200. We like Thai food, want private rooms, bring our dog and will not fly.
      {"origin": "Chicago", "destination": "Georgia", "start": "2026-10-09", "days": 7, "cities": 3, "people": 4, "budget": 5200, "cuisines": ["Thai"], "room_type": "private room", "allow": ["pets"], "avoid": ["flight"]}
    output_schema:
      type: object
      properties:
        origin: { type: string }
        destination: { type: string }
        start: { type: string, pattern: "^[0-9]{4}-[0-9]{2}-[0-9]{2}$" }
        days: { type: integer, minimum: 2, maximum: 14 }
        cities: { type: integer, minimum: 1 }
        people: { type: integer, minimum: 1 }
        budget: { type: [number, "null"] }
        cuisines: { type: array, items: { type: string }, maxItems: 6 }
        room_type:
          type: string
          enum: [any, entire room, private room, shared room, not shared room]
        allow:
          type: array
          items: { type: string, enum: [pets, smoking, parties, visitors, children under 10] }
          maxItems: 5
        avoid:
          type: array
          items: { type: string, enum: [flight, self-driving, taxi] }
          maxItems: 3
      required:
        [origin, destination, start, days, cities, people, budget, cuisines, room_type, allow, avoid]
      additionalProperties: false
  transport:
    description: Flights, drives and taxis.
    mcp: { command: [python3, transport.py] }
  hotels:
    description: Places to sleep.
    mcp: { command: [python3, hotels.py] }
  restaurants:
    description: Places to eat.
    mcp: { command: [python3, restaurants.py] }
  attractions:
    description: Things to see.
    mcp: { command: [python3, attractions.py] }
  itinerary:
    description: Solves for the itinerary.
    mcp: { command: [python3, itinerary.py] }
  writer:
    description: Sums an itinerary up.
    model: default
    instructions: Write two or three sentences for the traveller. Use only the facts given.

steps:
  read:
    when: ${{ inputs.request is not none }}
    agent: reader
    task: "Request: ${{ inputs.request }}"
  fields:
    value:
      origin: ${{ inputs.origin }}
      destination: ${{ inputs.destination }}
      start: ${{ inputs.start }}
      days: ${{ inputs.days }}
      cities: ${{ inputs.cities }}
      people: ${{ inputs.people }}
      budget: ${{ inputs.budget }}
      cuisines: ${{ inputs.cuisines }}
      room_type: ${{ inputs.room_type }}
      allow: ${{ inputs.allow }}
      avoid: ${{ inputs.avoid }}
  trip:
    value: ${{ steps.read | default(steps.fields) }}

  # These four need only the trip, so they run side by side.
  transport:
    agent: transport.search
    args: { trip: "${{ steps.trip }}", data: "${{ inputs.data }}" }
  hotels:
    agent: hotels.search
    args: { trip: "${{ steps.trip }}", data: "${{ inputs.data }}" }
  restaurants:
    agent: restaurants.search
    args: { trip: "${{ steps.trip }}", data: "${{ inputs.data }}" }
  attractions:
    agent: attractions.search
    args: { trip: "${{ steps.trip }}", data: "${{ inputs.data }}" }

  plan:
    agent: itinerary.plan
    args:
      trip: ${{ steps.trip }}
      transport: ${{ steps.transport }}
      hotels: ${{ steps.hotels }}
      restaurants: ${{ steps.restaurants }}
      attractions: ${{ steps.attractions }}
  sum_up:
    when: ${{ inputs.request is not none }}
    agent: writer
    task: Sum up this trip, with its cities and its cost in dollars.
    args:
      cost: ${{ steps.plan.cost }}
      days: ${{ steps.plan.days }}

result:
  trip: ${{ steps.trip }}
  cost: ${{ steps.plan.cost }}
  days: ${{ steps.plan.days }}
  notes: ${{ steps.plan.notes }}
  summary: ${{ steps.sum_up }}
