"""The members of the Label Studio organisation, all of whom can review."""

import logging
from typing import Any

from label_studio_sdk import LabelStudio

from interp_core.errors import InputError
from review.label_studio.project import SOFT_DELETED_EMAIL, list_projects, paginate_results

log = logging.getLogger("interp")


def get_invitation_url(client: LabelStudio, public_url: str) -> str:
    """Return the sign-up link for new reviewers, under `public_url`."""
    token = client.organizations.invites.get_invite_link().token
    return f"{public_url}/user/signup/?token={token}"


def list_members(client: LabelStudio) -> dict[str, int]:
    """Return each member's user id, by e-mail address."""
    organisation_id: Any = client.users.whoami().active_organization
    memberships = paginate_results(client.organizations.members.list, id=organisation_id)
    return {membership.user.email: membership.user.id for membership in memberships}


def remove_member(client: LabelStudio, email: str) -> None:
    """Delete a member's account, and reset the invitation link so that they cannot sign up again.

    Their answers still count, under their e-mail address.

    Raises:
        InputError: `email` is not a member, or is the account that `client` uses.
    """
    current_user: Any = client.users.whoami()
    member_id = list_members(client).get(email.lower())
    if member_id is None or member_id == current_user.id:
        raise InputError(
            f"{email!r} is not a reviewer who can be removed. List them with `interp reviewers`."
        )
    _delete_account(client, member_id, email.lower())


def delete_soft_deleted_accounts(client: LabelStudio) -> None:
    """Complete the removal of members whose account remains, and with it their next login."""
    for user in client.users.list():
        if user.email == SOFT_DELETED_EMAIL:
            _delete_account(client, user.id, f"Label Studio user {user.id}")
            log.info("Deleted the account of removed user %d, and reset the link.", user.id)


def _delete_account(client: LabelStudio, user_id: int, author_name: str) -> None:
    """Removal from the organisation is not enough: the user's next login would undo it."""
    for project in list_projects(client):
        project.record_author(user_id, author_name)
    client.users.delete(id=user_id)
    client.organizations.reset_token()
