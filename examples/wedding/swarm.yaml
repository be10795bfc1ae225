# Get the guests, the gift and the clothes to a wedding as early as possible.
# Three MCP servers do it without a model, and without ever calling each other.
name: wedding

inputs:
  venue: { type: string, default: venue }
  deadline: { type: string, default: "15:00" }

  roads:
    description: Minutes between places. A road that is listed one way also leads back.
    default:
      airport: { gift shop: 45, tailor: 30, venue: 40 }
      gift shop: { tailor: 20, venue: 25 }
      tailor: { venue: 15 }
    type: object
    minProperties: 1
    additionalProperties:
      type: object
      additionalProperties: { type: integer, minimum: 0 }

  guests:
    description: Who needs a ride.
    default:
      Alex: { place: airport, lands: "11:00" }
      Jamie: { place: airport, lands: "12:30" }
    type: object
    additionalProperties:
      type: object
      properties: { place: { type: string }, lands: { type: string } }
      required: [place, lands]
      additionalProperties: false

  errands:
    description: What to fetch. An errand must start and end between `opens` and `closes`.
    default:
      gift: { place: gift shop, minutes: 15, opens: "12:00" }
      clothes: { place: tailor, minutes: 15, closes: "14:00" }
    type: object
    additionalProperties:
      type: object
      properties:
        place: { type: string }
        minutes: { type: integer, minimum: 0 }
        opens: { type: string }
        closes: { type: string }
      required: [place, minutes]
      additionalProperties: false

  cars:
    description: Each driver's car. The driver takes one of its seats.
    default:
      Pat: { place: venue, ready: "12:00", seats: 5 }
      Chris: { place: venue, ready: "13:30", seats: 5 }
    type: object
    minProperties: 1
    additionalProperties:
      type: object
      properties:
        place: { type: string }
        ready: { type: string }
        seats: { type: integer, minimum: 1 }
      required: [place, ready, seats]
      additionalProperties: false

  delays:
    description: Minutes by which a guest's flight is late.
    default: {}
    type: object
    additionalProperties: { type: integer, minimum: 0 }

agents:
  arrivals:
    description: Keeps the flight board and asks for rides.
    mcp: { command: [python3, arrivals.py] }
  errands:
    description: Asks for a pickup for each errand.
    mcp: { command: [python3, errands.py] }
  transport:
    description: Schedules the cars.
    mcp: { command: [python3, transport.py] }
    concurrency: 1 # so that an older schedule never overwrites a newer one
  checker:
    description: Replays a schedule against every constraint.
    command: [python3, check.py]

steps:
  # Put the problem in the context.
  post_flights:
    value: ${{ inputs.guests }}
    save: flights
  post_errands:
    value: ${{ inputs.errands }}
    save: errands

  # The reactors. Each runs whenever a key that it watches changes.
  rides:
    watch: flights
    agent: arrivals.request_rides
    reads: [flights]
    writes: [requests/rides]
  pickups:
    watch: errands
    agent: errands.request_pickups
    reads: [errands]
    writes: [requests/errands]
  dispatch:
    watch: requests/*
    agent: transport.schedule
    args:
      venue: ${{ inputs.venue }}
      deadline: ${{ inputs.deadline }}
      roads: ${{ inputs.roads }}
      cars: ${{ inputs.cars }}
    reads: [requests/*, schedule]
    writes: [schedule]

  # News of a delay comes after the first schedule is out. It changes only the flight board.
  first_finish:
    value: ${{ context.schedule.finish }}
  delay:
    needs: [first_finish]
    when: ${{ inputs.delays | length > 0 }}
    agent: arrivals.report_delays
    args:
      delays: ${{ inputs.delays }}
    reads: [flights]
    writes: [flights]

  # A reactor ends when nothing is left to wake it, so this is the last schedule.
  final:
    needs: [dispatch]
    value: ${{ context.schedule }}
  check:
    agent: checker
    args:
      finish: ${{ steps.final.finish }}
      schedule: ${{ steps.final.actions }}
      problem:
        venue: ${{ inputs.venue }}
        deadline: ${{ inputs.deadline }}
        roads: ${{ inputs.roads }}
        guests: ${{ inputs.guests }}
        errands: ${{ inputs.errands }}
        cars: ${{ inputs.cars }}
        delays: ${{ inputs.delays }}

result:
  finish: ${{ steps.final.finish }}
  first_finish: ${{ steps.first_finish }}
  revision: ${{ steps.final.revision }}
  schedule: ${{ steps.final.actions }}
